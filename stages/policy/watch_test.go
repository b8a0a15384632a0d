package policy

import (
	"crypto/sha256"
	"os"
	"slices"
	"sync"
	"testing"
	"time"
)

func allowing(program string) string { return "allowed_commands: [[" + program + "]]\n" }

func TestWatchSeesEveryEdit(t *testing.T) {
	dir := t.TempDir()
	must(t, os.Chmod(dir, 0o700))
	yaml, json := dir+"/d.yaml", dir+"/d.json"
	source := Watch([]string{yaml, json}, Host{})
	admits := func(program string) {
		t.Helper()
		v := source.Current()
		must(t, v.Err)
		admitted(t, v.Policy, argv(program))
		if v.Hash != sha256.Sum256([]byte(v.Text)) || source.Current() != v {
			t.Error("the hash is wrong, or the pointer changed by itself")
		}
	}
	invalid := func(part string) {
		t.Helper()
		v := source.Current()
		if v.Err == nil || v.Policy != nil || source.Current() != v {
			t.Fatalf("%+v", v)
		}
		holds(t, v.Err.Error(), part)
	}
	invalid("there is no policy")

	// The same size and, as far as an editor can see to it, the same time.
	then := time.Now().Add(-time.Hour)
	for i := range 200 {
		program := string(rune('a' + i%26))
		write(t, yaml, allowing(program+"x1y"), 0o600)
		must(t, os.Chtimes(yaml, then, then))
		admits(program + "x1y")
	}

	// From here on the file counts as old, so stat alone must show each edit.
	source.now = func() time.Time { return time.Now().Add(time.Minute) }
	before := source.Current()
	write(t, dir+"/new", before.Text, 0o600)
	must(t, os.Rename(dir+"/new", yaml))
	if source.Current() != before {
		t.Error("saving the same text made a new version")
	}
	write(t, dir+"/new", allowing("rx2y"), 0o600)
	must(t, os.Rename(dir+"/new", yaml))
	admits("rx2y")
	must(t, os.Truncate(yaml, 0))
	invalid("admits nothing")
	write(t, yaml, allowing("written"), 0o600)
	admits("written")
	for _, path := range []string{yaml, dir} {
		must(t, os.Chmod(path, 0o777))
		invalid("other users can write")
		must(t, os.Chmod(path, 0o700))
		admits("written")
	}
	write(t, json, `{"allowed_commands": [["json"]]}`, 0o600)
	invalid("remove one")
	must(t, os.Remove(yaml))
	admits("json")
	must(t, os.Remove(json))
	for _, target := range [][2]string{{"/one", "one"}, {"/two", "two"}, {"/copy", "two"}} {
		write(t, dir+target[0], allowing(target[1]), 0o600)
		must(t, os.Symlink(dir+target[0], dir+"/link"))
		must(t, os.Rename(dir+"/link", yaml))
		admits(target[1])
		if !slices.Contains(source.Current().Policy.Confinement().Hidden, resolved(yaml)) {
			t.Errorf("%s is not hidden", target[0])
		}
	}
}

func TestWatchIsSafeToShare(t *testing.T) {
	path := t.TempDir() + "/private/d.yaml"
	write(t, path, oneRule, 0o600)
	source := Watch([]string{path}, Host{})
	versions := make([]*Version, 8)
	var group sync.WaitGroup
	for i := range versions {
		group.Go(func() { versions[i] = source.Current() })
	}
	group.Wait()
	if len(slices.Compact(versions)) != 1 {
		t.Error("one file gave several versions")
	}
}

func BenchmarkCurrent(b *testing.B) {
	dir := b.TempDir() + "/private"
	write(b, dir+"/d.yaml", oneRule, 0o600)
	source := Watch([]string{dir + "/d.yaml", dir + "/d.json"}, Host{})
	source.now = func() time.Time { return time.Now().Add(time.Minute) }
	for b.Loop() {
		source.Current()
	}
}
