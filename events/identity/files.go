package identity

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// Privacy is the permission bits that a trusted file must not have.
type Privacy fs.FileMode

const (
	// OwnerOnly is for keys.
	OwnerOnly Privacy = 0o077
	// OwnerWrites is for policies, pins and settings.
	OwnerWrites Privacy = 0o022
)

// MaxTrustedBytes bounds a key, pin, policy or settings file.
const MaxTrustedBytes = 1 << 20

// ReadTrusted reads a file that decides who may do what. It refuses one that
// another user could have written, or swapped by way of its folder.
func ReadTrusted(path string, privacy Privacy) ([]byte, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > MaxTrustedBytes {
		return nil, fmt.Errorf("%s must be a regular file of at most %d bytes", path, MaxTrustedBytes)
	}
	if err := checkOwner(path, info, privacy); err != nil {
		return nil, err
	}
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(checkFolder(filepath.Dir(path)), checkFolder(filepath.Dir(target))); err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(file, MaxTrustedBytes))
}

func checkFolder(dir string) error {
	info, err := os.Stat(dir)
	if err != nil {
		return err
	}
	if info.Mode()&fs.ModeSticky != 0 { // only a file's owner, or the folder's, can replace it there
		return checkOwner(dir, info, 0)
	}
	return checkOwner(dir, info, OwnerWrites)
}

func checkOwner(path string, info fs.FileInfo, privacy Privacy) error {
	if owner := int(info.Sys().(*syscall.Stat_t).Uid); owner != 0 && owner != os.Geteuid() {
		return fmt.Errorf("%s belongs to another user (uid %d), who could change it: run `chown %d %s`", path, owner, os.Geteuid(), path)
	}
	mode := info.Mode().Perm()
	switch {
	case mode&fs.FileMode(privacy) == 0:
		return nil
	case privacy == OwnerOnly:
		return fmt.Errorf("other users can read or write %s (mode %04o): run `chmod 600 %s`", path, mode, path)
	}
	return fmt.Errorf("other users can write %s (mode %04o): run `chmod go-w %s`", path, mode, path)
}

// ReadJSON reads a trusted JSON file.
func ReadJSON[T any](path string, privacy Privacy) (*T, error) {
	data, err := ReadTrusted(path, privacy)
	if err != nil {
		return nil, err
	}
	v := new(T)
	if err := json.Unmarshal(data, v); err != nil {
		return nil, fmt.Errorf("%s is damaged: %w", path, err)
	}
	return v, nil
}

// WriteJSON replaces a file with v, whole and durably, for its owner alone.
func WriteJSON[T any](path string, v *T) error { return placeJSON(path, v, os.Rename) }

// CreateJSON is WriteJSON, but fails with fs.ErrExist if the file is there.
func CreateJSON[T any](path string, v *T) error { return placeJSON(path, v, os.Link) }

// WriteFile replaces a file with data, whole and durably, for its owner alone.
func WriteFile(path string, data []byte) error { return place(path, data, os.Rename) }

func placeJSON[T any](path string, v *T, move func(from, to string) error) error {
	data, err := json.MarshalIndent(v, "", "  ")
	if err != nil {
		return err
	}
	return place(path, append(data, '\n'), move)
}

func place(path string, data []byte, move func(from, to string) error) error {
	temp, err := os.CreateTemp(filepath.Dir(path), ".new-*")
	if err != nil {
		return err
	}
	defer os.Remove(temp.Name())
	_, err = temp.Write(data)
	if err := errors.Join(err, temp.Sync(), temp.Close()); err != nil {
		return err
	}
	if err := move(temp.Name(), path); err != nil {
		return err
	}
	return SyncFolder(filepath.Dir(path))
}

// SyncFolder makes the names in a folder outlast a power cut.
func SyncFolder(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
