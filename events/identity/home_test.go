package identity_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"qalsh/events/identity"
)

func newHome(t *testing.T) identity.Home { return identity.Home(filepath.Join(t.TempDir(), "home")) }

func TestDefaultHome(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	t.Setenv("HOME", "/home/ann")
	for setting, want := range map[string]string{"": "/home/ann/.qalsh", "state": filepath.Join(dir, "state")} {
		t.Setenv("QALSH_HOME", setting)
		if got, err := identity.DefaultHome(); string(got) != want || err != nil {
			t.Errorf("QALSH_HOME=%s: got %s, %v", setting, got, err)
		}
	}
}

func TestOneOfManyCreatorsWinsAndItsKeyIsKept(t *testing.T) {
	home, made := newHome(t), make(chan identity.Public, 4)
	var group sync.WaitGroup
	for range cap(made) {
		group.Go(func() {
			if secret, err := home.Create(identity.Agent, "worker"); err == nil {
				made <- secret.Public()
			} else if !errors.Is(err, fs.ErrExist) {
				t.Error(err)
			}
		})
	}
	group.Wait()
	loaded, err := home.Load(identity.Agent, "worker")
	check(t, err)
	if len(made) != 1 || <-made != loaded.Public() {
		t.Error("the stored key is not the one winner's")
	}
	wantMode(t, string(home), 0o700)
	wantMode(t, filepath.Join(home.Dir(identity.Agent, "worker"), "key"), 0o600)

	check(t, os.Mkdir(home.Dir(identity.Agent, "keyless"), 0o700))
	if names, err := home.Names(identity.Agent); !slices.Equal(names, []string{"worker"}) || err != nil || home.Has(identity.Device, "worker") {
		t.Errorf("agents %q, %v", names, err)
	}
}

func TestLoadSaysWhatIsWrongWithAKey(t *testing.T) {
	home := newHome(t)
	_, err := home.Load(identity.Device, "devbox")
	wantError(t, err, "`qalsh init-device devbox`")

	_, err = home.Create(identity.Device, "devbox")
	check(t, err)
	path := filepath.Join(home.Dir(identity.Device, "devbox"), "key")
	check(t, os.Chmod(path, 0o644))
	_, err = home.Load(identity.Device, "devbox")
	wantError(t, err, "chmod 600")

	for content, want := range map[string]string{
		``: "damaged", `{"version":1,"seed":"ab"}`: "damaged", `{"version":1}`: "not a version 1 key",
		`{"version":2,"seed":"` + strings.Repeat("ab", 32) + `"}`: "upgrade qalsh",
	} {
		check(t, identity.WriteFile(path, []byte(content)))
		_, err = home.Load(identity.Device, "devbox")
		wantError(t, err, want)
	}
}

func TestUnsafeNamesReachNoFile(t *testing.T) {
	home := newHome(t)
	for _, name := range []string{"", ".", "..", "../x", "a/b", "a.yaml", "-rf", "a b", "a\n", "a\x00", "é", strings.Repeat("a", 64)} {
		_, createErr := home.Create(identity.Device, name)
		_, loadErr := home.Load(identity.Device, name)
		_, pinErr := home.Pin("worker", name)
		for _, err := range []error{createErr, loadErr, pinErr} {
			wantError(t, err, "not a valid device name")
		}
		wantError(t, home.RemovePin("worker", name), "not paired")
	}
	if _, err := os.Stat(string(home)); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the home was made: %v", err)
	}
	check(t, identity.CheckName(identity.Device, "9_Web-"+strings.Repeat("a", 57)))
}

func TestPins(t *testing.T) {
	home := newHome(t)
	var want []identity.Pin
	for _, device := range []string{"db", "web", "web-2"} {
		want = append(want, identity.Pin{Device: device, Keys: identity.NewSecret().Public(), Address: "127.0.0.1:8830", Agent: "w"})
	}
	check(t, home.SavePin("worker", &identity.Pin{Device: "web"}))
	for _, pin := range slices.Backward(want) {
		check(t, home.SavePin("worker", &pin))
	}
	if got, err := home.Pins("worker"); !reflect.DeepEqual(got, want) || err != nil {
		t.Errorf("got %+v, %v", got, err)
	}
	if got, err := home.Pins("other"); len(got) > 0 || err != nil {
		t.Errorf("another agent has %+v, %v", got, err)
	}

	check(t, os.Chmod(filepath.Join(home.PinDir("worker"), "db.json"), 0o666))
	_, err := home.Pin("worker", "db")
	wantError(t, err, "other users can write")

	check(t, home.RemovePin("worker", "db")) // one that cannot be trusted can still be forgotten
	if _, err := home.Pin("worker", "db"); !errors.Is(err, identity.ErrNotPinned) || !errors.Is(home.RemovePin("worker", "db"), identity.ErrNotPinned) {
		t.Errorf("a removed pin: %v", err)
	}
}
