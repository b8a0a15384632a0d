package identity_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"qalsh/events/identity"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// wantError fails unless err mentions want. An empty want means no error.
func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
		t.Errorf("got error %v, want %q", err, want)
	}
}

func wantMode(t *testing.T, path string, want fs.FileMode) {
	t.Helper()
	info, err := os.Stat(path)
	check(t, err)
	if info.Mode().Perm() != want {
		t.Errorf("%s has mode %04o, want %04o", path, info.Mode().Perm(), want)
	}
}

// placed returns a file in a folder of its own, both with exactly these modes.
func placed(t *testing.T, dirMode, mode fs.FileMode) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	check(t, errors.Join(os.WriteFile(path, []byte("text"), 0o600), os.Chmod(path, mode), os.Chmod(filepath.Dir(path), dirMode)))
	return path
}

func TestReadTrustedChecksModes(t *testing.T) {
	for _, c := range []struct {
		dir, file fs.FileMode
		privacy   identity.Privacy
		want      string
	}{
		{0o755, 0o600, identity.OwnerOnly, ""},
		{0o700, 0o640, identity.OwnerOnly, "chmod 600"},
		{0o700, 0o604, identity.OwnerOnly, "chmod 600"},
		{0o755, 0o644, identity.OwnerWrites, ""},
		{0o700, 0o664, identity.OwnerWrites, "chmod go-w"},
		{0o700, 0o646, identity.OwnerWrites, "chmod go-w"},
		{0o770, 0o600, identity.OwnerOnly, "chmod go-w"},
		{0o707, 0o600, identity.OwnerWrites, "chmod go-w"},
		{0o777 | fs.ModeSticky, 0o600, identity.OwnerOnly, ""},
	} {
		data, err := identity.ReadTrusted(placed(t, c.dir, c.file), c.privacy)
		wantError(t, err, c.want)
		if (string(data) == "text") != (c.want == "") {
			t.Errorf("%+v: read %q", c, data)
		}
	}
}

func TestReadTrustedChecksOwners(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can give a file away")
	}
	file, plain, sticky := placed(t, 0o700, 0o600), placed(t, 0o700, 0o600), placed(t, 0o777|fs.ModeSticky, 0o600)
	for path, givenAway := range map[string]string{file: file, plain: filepath.Dir(plain), sticky: filepath.Dir(sticky)} {
		check(t, os.Chown(givenAway, 54321, -1))
		_, err := identity.ReadTrusted(path, identity.OwnerWrites)
		wantError(t, err, givenAway+" belongs to another user")
	}
}

func TestReadTrustedTakesOnlySmallRegularFiles(t *testing.T) {
	large := placed(t, 0o700, 0o600)
	dir := filepath.Dir(large)
	fifo := filepath.Join(dir, "fifo")
	check(t, errors.Join(os.Truncate(large, identity.MaxTrustedBytes+1), syscall.Mkfifo(fifo, 0o600)))
	for _, path := range []string{large, fifo, dir} {
		_, err := identity.ReadTrusted(path, identity.OwnerWrites)
		wantError(t, err, "must be a regular file")
	}
}

func TestWritesArePrivateAndLeaveNothingBehind(t *testing.T) {
	path := placed(t, 0o700, 0o666)
	check(t, identity.WriteJSON(path, new("first")))
	wantMode(t, path, 0o600)
	if err := identity.CreateJSON(path, new("second")); !errors.Is(err, fs.ErrExist) {
		t.Errorf("CreateJSON over a file: %v", err)
	}
	if got, err := identity.ReadJSON[string](path, identity.OwnerOnly); err != nil || *got != "first" {
		t.Errorf("read %v, %v", got, err)
	}
	check(t, identity.WriteFile(path, []byte("{")))
	_, err := identity.ReadJSON[string](path, identity.OwnerOnly)
	wantError(t, err, "is damaged")
	if entries, err := os.ReadDir(filepath.Dir(path)); err != nil || len(entries) != 1 {
		t.Errorf("the folder holds %v, %v", entries, err)
	}
}
