package files

import (
	"bytes"
	"errors"
	"strings"

	"golang.org/x/sys/unix"
)

// chattrFlags are the inode flags that a user sets: s, u, c, S, d, A, j and C.
const chattrFlags = 0x1 | 0x2 | 0x4 | 0x8 | 0x40 | 0x80 | 0x4000 | 0x800000

// copyAttributes gives dst the owner, group, extended attributes (so also the
// ACL and label) and mode of src, or fails.
func copyAttributes(dst, src int, stat *unix.Stat_t) error {
	if flagsOf(dst) != flagsOf(src) {
		return errors.ErrUnsupported
	}
	// A change of owner clears capabilities and the setuid bit, so it goes first.
	if err := unix.Fchown(dst, int(stat.Uid), int(stat.Gid)); err != nil {
		return err
	}
	if err := copyXattrs(dst, src); err != nil {
		return err
	}
	return unix.Fchmod(dst, uint32(modeOf(stat)))
}

func flagsOf(fd int) uint32 {
	flags, _ := unix.IoctlGetUint32(fd, unix.FS_IOC_GETFLAGS) // a file system without them gives none
	return flags & chattrFlags
}

func copyXattrs(dst, src int) error {
	wanted, err := xattrsOf(src)
	if err != nil {
		return err
	}
	// A new file may inherit an ACL or a label from its folder.
	inherited, err := xattrsOf(dst)
	if err != nil {
		return err
	}
	for name := range inherited {
		if _, keep := wanted[name]; !keep {
			err = errors.Join(err, unix.Fremovexattr(dst, name))
		}
	}
	for name, value := range wanted {
		if has, found := inherited[name]; !found || !bytes.Equal(has, value) {
			err = errors.Join(err, unix.Fsetxattr(dst, name, value, 0))
		}
	}
	return err
}

func xattrsOf(fd int) (map[string][]byte, error) {
	list, err := sized(func(buffer []byte) (int, error) { return unix.Flistxattr(fd, buffer) })
	if err != nil && !errors.Is(err, unix.EOPNOTSUPP) {
		return nil, err
	}
	values := map[string][]byte{}
	for name := range strings.SplitSeq(string(list), "\x00") {
		// The kernel derives these two from the content.
		if name == "" || name == "security.ima" || name == "security.evm" {
			continue
		}
		if values[name], err = sized(func(buffer []byte) (int, error) { return unix.Fgetxattr(fd, name, buffer) }); err != nil {
			return nil, err
		}
	}
	return values, nil
}

// sized makes a call that, given no buffer, says how large a one it needs.
func sized(call func([]byte) (int, error)) ([]byte, error) {
	size, err := call(nil)
	if err != nil || size == 0 {
		return nil, err
	}
	buffer := make([]byte, size)
	if size, err = call(buffer); err != nil {
		return nil, err
	}
	return buffer[:size], nil
}
