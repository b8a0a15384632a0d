package test

import (
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// layers are the top-level folders. Each may import only itself and those before it.
var layers = []string{"events", "projections", "bus", "runner", "stages", "cmd", "test"}

func TestImportsGoOneWay(t *testing.T) {
	seen := map[string]bool{}
	eachImport(t, func(file, imported string) {
		folder, _, _ := strings.Cut(file, "/")
		seen[folder] = true
		if !slices.Contains(layers, folder) {
			t.Errorf("%s is outside the folders %v", file, layers)
		}
		if inside, ok := strings.CutPrefix(imported, "qalsh/"); ok {
			if target, _, _ := strings.Cut(inside, "/"); slices.Index(layers, target) > slices.Index(layers, folder) {
				t.Errorf("%s imports %s, which is below it", file, imported)
			}
		}
	})
	if len(seen) != len(layers) {
		t.Errorf("found code in %v, want it in each of %v", seen, layers)
	}
}

func TestOnlyTheBusImportsNATS(t *testing.T) {
	eachImport(t, func(file, imported string) {
		if strings.HasPrefix(imported, "github.com/nats-io/") && !strings.HasPrefix(file, "bus/") && !strings.HasPrefix(file, "test/") {
			t.Errorf("%s imports %s", file, imported)
		}
	})
}

func eachImport(t *testing.T, visit func(file, imported string)) {
	t.Helper()
	err := filepath.WalkDir("..", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && (entry.Name() == "node_modules" || entry.Name() == ".git"):
			return filepath.SkipDir
		case !strings.HasSuffix(path, ".go"):
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		for _, spec := range file.Imports {
			imported, err := strconv.Unquote(spec.Path.Value)
			if err != nil {
				return err
			}
			visit(strings.TrimPrefix(path, "../"), imported)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}
