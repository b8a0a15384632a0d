package chats

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"qalsh/events"
	"qalsh/events/identity"
)

var (
	alice, bob = identity.Key{1}, identity.Key{2}
	noon       = time.Date(2030, 1, 2, 12, 0, 0, 0, time.UTC)
	shell      = events.Shell{Dir: "/srv/app", Env: []string{"TOKEN=hunter2", "V=x 'y'\n\xff"}}
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newStore opens a store in a scratch folder that stands for the shared one.
func newStore(t testing.TB) *Store {
	t.Helper()
	parent, err := os.MkdirTemp(sharedMemory, "chats-test-")
	check(t, err)
	t.Cleanup(func() { os.RemoveAll(parent) })
	s, err := openIn(parent, identity.NewSecret())
	check(t, err)
	return s
}

func reopen(t *testing.T, s *Store) *Store {
	t.Helper()
	next, err := openIn(filepath.Dir(s.Dir()), s.device)
	check(t, err)
	return next
}

func (s *Store) pathOf(caller identity.Key, chat string) string {
	return filepath.Join(s.callerDir(caller), fileName(chat))
}

func wantState(t *testing.T, s *Store, caller identity.Key, chat string, now time.Time) {
	t.Helper()
	if got, err := s.Load(caller, chat, now); err != nil || !reflect.DeepEqual(got, shell) {
		t.Fatalf("chat %q: got %+v, %v", chat, got, err)
	}
}

func wantMissing(t *testing.T, s *Store, caller identity.Key, chat string, now time.Time) {
	t.Helper()
	if _, err := s.Load(caller, chat, now); !errors.Is(err, ErrMissing) {
		t.Fatalf("chat %q: got %v, want it missing", chat, err)
	}
}

func wantNoFolder(t *testing.T, s *Store) {
	t.Helper()
	if _, err := os.Lstat(s.Dir()); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("%s lingers (%v)", s.Dir(), err)
	}
}

func TestStateIsSealedApartAndOutlastsARestart(t *testing.T) {
	device := identity.NewSecret()
	s := Open(device)
	t.Cleanup(func() { os.RemoveAll(s.Dir()) })
	wantMissing(t, s, alice, "a", noon)
	wantNoFolder(t, s)
	named := reopen(t, s).Dir()

	check(t, s.Save(alice, "../a", shell, noon))
	s = reopen(t, s)
	wantState(t, s, alice, "../a", noon)
	wantMissing(t, s, alice, "b", noon)
	wantMissing(t, s, bob, "../a", noon)
	if s.Dir() != named {
		t.Errorf("the folder moved from %s to %s", named, s.Dir())
	}
	stored, err := os.ReadFile(s.pathOf(alice, "../a"))
	if err != nil || bytes.Contains(stored, []byte("hunter2")) {
		t.Errorf("the file holds %q (%v)", stored, err)
	}
	other := Open(identity.NewSecret())
	wantMissing(t, other, alice, "../a", noon)
}

func TestDamageIsReportedAndASaveMendsIt(t *testing.T) {
	s, now := newStore(t), time.Now()
	check(t, s.Save(alice, "other", shell, now))
	check(t, s.Save(bob, "a", shell, now))
	path := s.pathOf(alice, "a")
	for name, damage := range map[string]func() error{
		"cut short":        func() error { return os.Truncate(path, 30) },
		"another chat's":   func() error { return os.Rename(s.pathOf(alice, "other"), path) },
		"another caller's": func() error { return os.Rename(s.pathOf(bob, "a"), path) },
	} {
		check(t, s.Save(alice, "a", shell, now))
		wantState(t, s, alice, "a", now)
		check(t, damage())
		if _, err := s.Load(alice, "a", now); err == nil || errors.Is(err, ErrMissing) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestIdleChatsExpire(t *testing.T) {
	s := newStore(t)
	check(t, s.Save(alice, "idle", shell, noon))
	check(t, s.Save(alice, "used", shell, noon))
	wantState(t, s, alice, "used", noon.Add(MaxIdle))
	later := noon.Add(MaxIdle + time.Second)
	wantMissing(t, s, alice, "idle", later)
	s.Sweep(later)
	wantMissing(t, s, alice, "idle", noon)
	wantState(t, s, alice, "used", later)
	s.Sweep(later.Add(2 * MaxIdle))
	wantNoFolder(t, s)
	check(t, s.Save(alice, "new", shell, noon))
	wantState(t, s, alice, "new", noon)
}

func TestForget(t *testing.T) {
	s := newStore(t)
	check(t, s.Save(alice, "a", shell, noon))
	check(t, s.Save(bob, "a", shell, noon))
	s.Forget(alice)
	wantMissing(t, s, alice, "a", noon)
	wantState(t, s, bob, "a", noon)
	s.Forget(bob)
	wantNoFolder(t, s)
}

func TestTheLongestIdleChatMakesRoom(t *testing.T) {
	large := events.Shell{Env: []string{strings.Repeat("x", MaxStateBytes-1000)}}
	for fit, filler := range map[int]events.Shell{maxCallerChats: shell, maxCallerBytes / MaxStateBytes: large} {
		s := newStore(t)
		check(t, s.Save(bob, "oldest", shell, noon.Add(-time.Hour)))
		for i := range fit {
			check(t, s.Save(alice, strconv.Itoa(i), filler, noon.Add(time.Duration(i)*time.Second)))
		}
		later := noon.Add(time.Hour)
		_, err := s.Load(alice, "0", later)
		check(t, err)
		check(t, s.Save(alice, "x", filler, later))
		s = reopen(t, s)
		check(t, s.Save(alice, "y", filler, later))
		wantMissing(t, s, alice, "1", later)
		wantMissing(t, s, alice, "2", later)
		wantState(t, s, bob, "oldest", later)
		if kept := len(readUsage(s.callerDir(alice))); kept != fit {
			t.Errorf("%d chats are kept, want %d", kept, fit)
		}
	}
}

func TestAFailedSaveLeavesNoStaleState(t *testing.T) {
	s := newStore(t)
	check(t, s.Save(alice, "a", shell, noon))
	err := s.Save(alice, "a", events.Shell{Env: []string{strings.Repeat("x", MaxStateBytes)}}, noon)
	if err == nil || !strings.Contains(err.Error(), "the limit is") {
		t.Errorf("got %v", err)
	}
	wantMissing(t, s, alice, "a", noon)
}

func TestATakenNameIsPassedOver(t *testing.T) {
	for name, take := range map[string]func(t *testing.T, path string) error{
		"open folder": func(_ *testing.T, path string) error {
			return errors.Join(os.Mkdir(path, 0o700), os.Chmod(path, 0o777))
		},
		"link": func(_ *testing.T, path string) error {
			return errors.Join(os.Mkdir(filepath.Dir(path)+"/target", 0o700), os.Symlink("target", path))
		},
		"another user's": func(t *testing.T, path string) error {
			if os.Geteuid() != 0 {
				t.Skip("needs root")
			}
			return errors.Join(os.Mkdir(path, 0o700), os.Chown(path, 65534, 65534))
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStore(t)
			check(t, s.Save(alice, "a", shell, noon))
			first := s.Dir()
			check(t, os.RemoveAll(first))
			check(t, take(t, first))
			check(t, os.Mkdir(first+"/theirs", 0o700))
			s.Sweep(noon)
			wantMissing(t, s, alice, "a", noon)

			check(t, s.Save(alice, "a", shell, noon))
			if entries, _ := os.ReadDir(first); len(entries) != 1 || entries[0].Name() != "theirs" {
				t.Errorf("the taken folder now holds %v", entries)
			}
			wantState(t, reopen(t, s), alice, "a", noon)
			check(t, os.RemoveAll(first))
			wantState(t, reopen(t, s), alice, "a", noon)
		})
	}
}

func TestUnsafeParentsAreRefused(t *testing.T) {
	open := filepath.Dir(newStore(t).Dir())
	check(t, os.Chmod(open, 0o777))
	for parent, cause := range map[string]string{open: "any user", "/proc": "not backed by memory", open + "/none": "no such file"} {
		if _, err := openIn(parent, identity.NewSecret()); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v", parent, err)
		}
	}
}

func BenchmarkSave(b *testing.B) {
	s := newStore(b)
	for b.Loop() {
		check(b, s.Save(alice, "a", shell, noon))
	}
}

func BenchmarkLoad(b *testing.B) {
	s := newStore(b)
	check(b, s.Save(alice, "a", shell, noon))
	for b.Loop() {
		_, err := s.Load(alice, "a", noon)
		check(b, err)
	}
}
