package sandbox

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

func planAuto(box Box, spec Spec, watch *Watch) []Box {
	box.Hidden = realPaths(spec.Hidden)
	watch.add(box.Hidden...)
	watch.addLinked(spec.Hidden)
	if box.OtherUser {
		return []Box{box.by(ByPermissions, false), box.by(ByNamespace, false)}
	}
	box.Hidden = outermost(append(box.Hidden, readableDisks()...))
	return []Box{box.by(ByNamespace, os.Geteuid() != 0), box.by(ByLandlock, false)}
}

// readableDisks lists the block devices through which this user could read any file's bytes.
func readableDisks() []string {
	var disks []string
	_ = filepath.WalkDir("/dev", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil: // what cannot be listed is passed over
		case path == "/dev/shm":
			return fs.SkipDir
		case entry.Type() == fs.ModeDevice && unix.Access(path, unix.R_OK) == nil:
			disks = append(disks, path)
		}
		return nil
	})
	return disks
}

func (b *Box) coverHidden() error {
	for _, path := range b.Hidden {
		if err := cover(path); err != nil {
			return fmt.Errorf("hiding %s: %w", path, err)
		}
	}
	if b.OtherUser {
		return nil
	}
	// The daemon's user could otherwise move a command out of its run's cgroup, or kill the daemon's.
	for _, path := range b.Cgroups {
		if err := tighten(path, unix.MS_RDONLY); err != nil && !absent(err) {
			return fmt.Errorf("making %s read-only: %w", path, err)
		}
	}
	return nil
}

// cover puts an empty folder over a folder, and a node that nobody can open over anything else.
func cover(path string) error {
	info, err := os.Stat(path)
	switch {
	case absent(err):
		return nil
	case err != nil:
		return err
	case info.IsDir():
		return unix.Mount("qalsh", path, "tmpfs", unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "mode=555,size=4k")
	}
	if err := unix.Mount(os.DevNull, path, "", unix.MS_BIND, ""); err != nil {
		return err
	}
	return tighten(path, unix.MS_RDONLY|unix.MS_NODEV)
}

// tighten adds flags to one mount. It repeats those that are set, which a user namespace may not clear.
func tighten(path string, flags uintptr) error {
	var stat unix.Statfs_t
	if err := unix.Statfs(path, &stat); err != nil {
		return err
	}
	flags |= uintptr(stat.Flags) & (unix.ST_RDONLY | unix.ST_NOSUID | unix.ST_NODEV | unix.ST_NOEXEC)
	return unix.Mount("", path, "", unix.MS_REMOUNT|unix.MS_BIND|flags, "")
}

// checkUnreachable confirms that file permissions alone keep this user from every path.
func checkUnreachable(paths []string) error {
	for _, path := range paths {
		for _, access := range []uint32{unix.R_OK, unix.W_OK, unix.X_OK} {
			if unix.Access(path, access) == nil {
				return fmt.Errorf("the run_as user has access to %s", path)
			}
		}
	}
	return nil
}
