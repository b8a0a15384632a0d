package chats

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"qalsh/events/identity"
)

// sharedMemory outlasts a daemon and a login, but every user can write in it.
const sharedMemory = "/dev/shm"

// checkParent refuses a place that is on a disk, or where another user could
// replace a folder of ours.
func checkParent(parent string) error {
	const cure = "chats need a tmpfs there, owned by root with mode 1777"
	var mount unix.Statfs_t
	if err := unix.Statfs(parent, &mount); err != nil {
		return fmt.Errorf("%s: %w: %s", parent, err, cure)
	}
	if kind := uint32(mount.Type); kind != unix.TMPFS_MAGIC && kind != unix.RAMFS_MAGIC {
		return fmt.Errorf("%s is not backed by memory: %s", parent, cure)
	}
	info, err := os.Stat(parent)
	if err != nil {
		return err
	}
	if info.Mode()&0o022 != 0 && info.Mode()&fs.ModeSticky == 0 {
		return fmt.Errorf("any user can replace what is in %s: %s", parent, cure)
	}
	return nil
}

// findFolder returns the device's folder in parent, or a free name for it.
//
// A fixed name could be taken by anyone who had seen it, after a reboot. So the
// names form a series that only the device can compute, and a name that is
// taken is passed over. Their common prefix finds whichever one is in use.
func findFolder(parent string, device *identity.Secret) (string, error) {
	entries, err := os.ReadDir(parent)
	if err != nil {
		return "", err
	}
	prefix := "qalsh-" + device.Derive("chat folders").String()[:16] + "-"
	taken := make(map[string]bool)
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), prefix) {
			continue
		}
		path := filepath.Join(parent, entry.Name())
		if isPrivate(path) {
			return path, nil
		}
		taken[path] = true
	}
	for n := 0; ; n++ {
		path := filepath.Join(parent, prefix+device.Derive("chat folder " + strconv.Itoa(n)).String()[:16])
		if !taken[path] {
			return path, nil
		}
	}
}

// isPrivate reports whether path is a real folder that this user alone can enter.
func isPrivate(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.IsDir() && info.Mode().Perm() == 0o700 && int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid()
}

// makeFolder makes sure that the store's folder is there. It is checked on each
// use, as the system may clear it away and leave its name to anyone.
func (s *Store) makeFolder() error {
	if isPrivate(s.dir) {
		return nil
	}
	clear(s.callers)
	dir, err := findFolder(filepath.Dir(s.dir), s.device)
	if err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if !isPrivate(dir) {
		return fmt.Errorf("%s is not this user's private folder: try again", dir)
	}
	s.dir = dir
	return nil
}
