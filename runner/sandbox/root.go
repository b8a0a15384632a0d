package sandbox

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Layer is one mount or link of a strict sandbox's file system.
type Layer struct {
	Kind LayerKind
	Path string
	// Source is the machine's path that is shown at Path, or a link's target.
	Source string
}

// LayerKind is what a Layer puts at its path.
type LayerKind int

const (
	readable  LayerKind = iota // Source, read-only
	writable                   // Source
	device                     // Source, a device node
	link                       // a link to Source
	blank                      // a cover over what is there
	pinned                     // what is there, as a mount point
	temporary                  // an empty folder in memory, for anyone
	scaffold                   // an empty folder, read-only once later layers are in it
	terminals                  // pseudo-terminals apart from the machine's
)

const (
	// temporaryOptions bounds the memory that each temporary folder can take.
	temporaryOptions = "mode=1777,size=1g"
	// buildingSite is where the new root is put together. Any folder that is sure to exist will do.
	buildingSite = "/etc"
)

// enterRoot replaces this mount namespace's file system with the layers. What
// they leave out cannot be named at all, so not even its mode or times can be
// changed, which Landlock alone would allow.
func enterRoot(layers []Layer) error {
	defer unix.Umask(unix.Umask(0o022))
	// Sources are taken first, as the building site hides some of them.
	sources := make([]int, len(layers))
	for i, layer := range layers {
		var err error
		if sources[i], err = layer.cloneSource(); err != nil {
			return fmt.Errorf("taking %s into the sandbox: %w", layer.Source, err)
		}
	}
	if err := mountMemory(buildingSite, "mode=755"); err != nil {
		return fmt.Errorf("making the sandbox's root: %w", err)
	}
	for i, layer := range layers {
		if err := layer.place(filepath.Join(buildingSite, layer.Path), sources[i]); err != nil {
			return fmt.Errorf("placing %s in the sandbox: %w", layer.Path, err)
		}
	}
	if err := pivot(buildingSite); err != nil {
		return fmt.Errorf("entering the sandbox's root: %w", err)
	}
	for _, layer := range append([]Layer{{Kind: scaffold, Path: "/"}}, layers...) {
		if layer.Kind != scaffold {
			continue
		}
		if err := tighten(layer.Path, unix.MS_RDONLY); err != nil {
			return fmt.Errorf("making %s read-only: %w", layer.Path, err)
		}
	}
	return nil
}

// cloneSource returns a detached copy of the mounts at Source, or -1 for a layer that shows none.
// The descriptor closes when the worker is executed.
func (l Layer) cloneSource() (int, error) {
	attr := unix.MountAttr{Attr_set: unix.MOUNT_ATTR_NOSUID}
	switch l.Kind {
	case readable:
		attr.Attr_set |= unix.MOUNT_ATTR_NODEV | unix.MOUNT_ATTR_RDONLY
	case writable:
		attr.Attr_set |= unix.MOUNT_ATTR_NODEV
	case device: // the device still takes writes, but its node keeps its mode
		attr.Attr_set |= unix.MOUNT_ATTR_RDONLY
	default:
		return -1, nil
	}
	source, err := unix.Openat2(unix.AT_FDCWD, l.Source, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return -1, err
	}
	defer unix.Close(source)
	tree, err := unix.OpenTree(source, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH|unix.AT_RECURSIVE)
	if err != nil {
		return -1, err
	}
	return tree, unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &attr)
}

func (l Layer) place(at string, source int) error {
	switch l.Kind {
	case blank:
		return cover(at)
	case pinned:
		if err := unix.Mount(at, at, "", unix.MS_BIND|unix.MS_REC, ""); !absent(err) {
			return err
		}
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(at), 0o755); err != nil {
		return err
	}
	if l.Kind == link {
		return os.Symlink(l.Source, at)
	}
	if err := makeMountPoint(at, source < 0 || isFolder(source)); err != nil {
		return err
	}
	switch l.Kind {
	case temporary:
		return mountMemory(at, temporaryOptions)
	case scaffold:
		return mountMemory(at, "mode=755")
	case terminals:
		return unix.Mount("devpts", at, "devpts", unix.MS_NOSUID|unix.MS_NOEXEC, "newinstance,ptmxmode=666,mode=600")
	}
	return unix.MoveMount(source, "", unix.AT_FDCWD, at, unix.MOVE_MOUNT_F_EMPTY_PATH)
}

func makeMountPoint(at string, folder bool) error {
	if _, err := os.Lstat(at); err == nil {
		return nil
	}
	if folder {
		return os.Mkdir(at, 0o755)
	}
	return os.WriteFile(at, nil, 0o644)
}

func mountMemory(at, options string) error {
	return unix.Mount("qalsh", at, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, options)
}

// pivot makes dir the root. The old root lands on top of it, and is taken off.
func pivot(dir string) error {
	if err := unix.Chdir(dir); err != nil {
		return err
	}
	if err := unix.PivotRoot(".", "."); err != nil {
		return err
	}
	if err := unix.Unmount(".", unix.MNT_DETACH); err != nil {
		return err
	}
	return unix.Chdir("/")
}
