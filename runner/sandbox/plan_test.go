package sandbox

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func tempTree(t *testing.T, folders ...string) string {
	t.Helper()
	base, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	for _, folder := range folders {
		must(t, os.MkdirAll(filepath.Join(base, folder), 0o755))
	}
	return base
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestToolchainsNeverShowAHome(t *testing.T) {
	home := tempTree(t, "lib", ".nvm/versions/node/v1/lib", ".pyenv/libexec", ".local/lib", ".cargo/lib", "project/bin")
	for dir, want := range map[string][]string{
		"":                           nil,
		"/..":                        nil,
		"/bin":                       {"/bin"},
		"/project/bin":               {"/project/bin"},
		"/.nvm/versions/node/v1/bin": {"/.nvm/versions/node/v1/bin", "/.nvm/versions/node/v1"},
		"/.pyenv/shims":              {"/.pyenv/shims", "/.pyenv"},
		"/.cargo/bin":                {"/.cargo/bin", "/.rustup"},
		"/.local/bin":                {"/.local/bin", "/.local/lib", "/.local/share/uv/python", "/.local/share/uv/tools", "/.local/share/pipx/venvs"},
	} {
		got, _ := toolchains(".:relative:"+home+dir, home)
		for i := range got {
			got[i] = strings.TrimPrefix(got[i], home)
		}
		if !slices.Equal(got, want) {
			t.Errorf("~%s shows %q, want %q", dir, got, want)
		}
	}
}

func TestFollow(t *testing.T) {
	base := tempTree(t, "real/deep")
	must(t, os.Symlink("real/deep", base+"/relative"))
	must(t, os.Symlink(base+"/relative/..", base+"/absolute"))
	must(t, os.Symlink("loop", base+"/loop"))
	for path, want := range map[string]string{"/relative": "/real/deep", "/absolute/not/yet": "/real/not/yet", "/loop": "/loop"} {
		if got := follow(base + path); got.real != base+want || !got.hasLinkIn([]string{base}) || got.hasLinkIn([]string{base + "/real"}) {
			t.Errorf("%s leads to %s, want %s", path, got.real, want)
		}
	}
}

func TestOutermost(t *testing.T) {
	if got, want := outermost([]string{"/a/b", "/a-b", "/a/", "/ab", "", "a", "/a"}), []string{"/a", "/a-b", "/ab"}; !slices.Equal(got, want) {
		t.Errorf("%q, want %q", got, want)
	}
}

func TestWatchSeesReplacementButNotWriting(t *testing.T) {
	file := tempTree(t) + "/policy"
	for _, step := range []struct {
		change func() error
		seen   bool
	}{
		{func() error { return os.WriteFile(file, nil, 0o600) }, true},
		{func() error { return os.WriteFile(file, []byte("edited"), 0o600) }, false},
		{func() error { return os.Chmod(file, 0o644) }, true},
		{func() error { must(t, os.WriteFile(file+"~", nil, 0o644)); return os.Rename(file+"~", file) }, true},
		{func() error { return os.Remove(file) }, true},
	} {
		var watch Watch
		watch.add(file)
		must(t, step.change())
		if watch.Changed() != step.seen {
			t.Errorf("changed: %t, want %t", !step.seen, step.seen)
		}
	}
}

func TestAnOldKernelIsNeverSilent(t *testing.T) {
	old := Box{Mode: Strict, Landlock: landlockScopes - 1}
	if _, err := planStrict(old, Spec{}, new(Watch)); err == nil || !strings.Contains(err.Error(), "Linux 6.12") {
		t.Errorf("strict: %v", err)
	}
	if old.Mode, old.Means = Auto, ByNamespace; !slices.Contains(old.Enforced(), "signals=open") {
		t.Errorf("auto enforces %q", old.Enforced())
	}
	if err := (&Box{Mode: Auto, Means: ByLandlock}).restrict(nil); err == nil {
		t.Error("paths were hidden with no Landlock")
	}
}
