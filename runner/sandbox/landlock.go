package sandbox

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The versions of Landlock's ABI from which each thing can be restricted. The
// three system calls are made directly: one thread is all that needs binding,
// and go-landlock's way of binding them all brings in cgo.
const (
	landlockTruncate = 3 // Linux 6.2
	landlockScopes   = 6 // Linux 6.12: signals and abstract sockets
	landlockSockets  = 9 // named Unix sockets
)

const (
	accessRead = unix.LANDLOCK_ACCESS_FS_EXECUTE | unix.LANDLOCK_ACCESS_FS_READ_FILE | unix.LANDLOCK_ACCESS_FS_READ_DIR
	// accessAll is every right up to truncation.
	accessAll = unix.LANDLOCK_ACCESS_FS_TRUNCATE<<1 - 1
	// accessFile is all that a rule may grant on something that is not a folder.
	accessFile = unix.LANDLOCK_ACCESS_FS_EXECUTE | unix.LANDLOCK_ACCESS_FS_READ_FILE | unix.LANDLOCK_ACCESS_FS_WRITE_FILE |
		unix.LANDLOCK_ACCESS_FS_TRUNCATE | unix.LANDLOCK_ACCESS_FS_RESOLVE_UNIX
)

func landlockVersion() int {
	version, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	if errno != 0 {
		return 0
	}
	return int(version)
}

// rule grants access to a path and all that is under it.
type rule struct {
	path   string
	access uint64
}

func (b *Box) restrict(cgroup *os.File) error {
	var attr unix.LandlockRulesetAttr
	if b.Landlock >= landlockScopes {
		attr.Scoped = unix.LANDLOCK_SCOPE_SIGNAL
	}
	handled := uint64(accessAll)
	if b.Landlock >= landlockSockets {
		handled |= unix.LANDLOCK_ACCESS_FS_RESOLVE_UNIX
	}
	var rules []rule
	switch {
	case b.Mode == Strict:
		// No rule grants a socket, so commands reach only those that the sandbox itself serves.
		attr.Handled_access_fs, rules = handled, strictRules(b.Layers, cgroup)
		attr.Scoped |= unix.LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET
	case b.Means == ByLandlock && b.Landlock < landlockTruncate:
		return fmt.Errorf("this kernel has ABI %d, and hiding files takes %d (Linux 6.2)", b.Landlock, landlockTruncate)
	case b.Means == ByLandlock:
		attr.Handled_access_fs, rules = handled, rulesAround(slices.Concat(b.Hidden, b.Cgroups), handled)
		for _, path := range b.Cgroups {
			rules = append(rules, rule{path, accessRead})
		}
	case attr.Scoped == 0:
		return nil
	}
	if attr.Handled_access_fs != 0 {
		rules = append(rules, rule{"/proc/self/exe", accessRead})
	}
	return enforce(&attr, rules)
}

func strictRules(layers []Layer, cgroup *os.File) []rule {
	rules := []rule{{"/", accessRead}}
	for _, layer := range layers {
		switch layer.Kind {
		case writable, temporary, device, terminals:
			rules = append(rules, rule{layer.Path, accessAll})
		}
	}
	if cgroup != nil {
		rules = append(rules, rule{fmt.Sprintf("/proc/self/fd/%d", cgroup.Fd()), accessAll})
	}
	return rules
}

// rulesAround grants all but the hidden paths. Landlock has no rule that
// denies, so it grants each neighbour of each folder on the way to them.
// Listing is granted everywhere, or `ls ~` would fail.
func rulesAround(hidden []string, access uint64) []rule {
	hidden = outermost(hidden)
	rules := []rule{{"/", unix.LANDLOCK_ACCESS_FS_READ_DIR}}
	ancestors := []string{"/"}
	for _, path := range hidden {
		for dir := filepath.Dir(path); !slices.Contains(ancestors, dir); dir = filepath.Dir(dir) {
			ancestors = append(ancestors, dir)
		}
	}
	for _, dir := range ancestors {
		entries, _ := os.ReadDir(dir) // what cannot be listed stays closed
		for _, entry := range entries {
			if path := filepath.Join(dir, entry.Name()); entry.Type() != os.ModeSymlink && !holdsAny(path, hidden) {
				rules = append(rules, rule{path, access})
			}
		}
	}
	return rules
}

func enforce(attr *unix.LandlockRulesetAttr, rules []rule) error {
	ruleset, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(attr)), unsafe.Sizeof(*attr), 0)
	if errno != 0 {
		return errno
	}
	defer unix.Close(int(ruleset))
	for _, rule := range rules {
		if err := rule.addTo(ruleset); err != nil && !absent(err) {
			return fmt.Errorf("%s: %w", rule.path, err)
		}
	}
	if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, ruleset, 0, 0); errno != 0 {
		return errno
	}
	return nil
}

func (r rule) addTo(ruleset uintptr) error {
	fd, err := unix.Open(r.path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	attr := unix.LandlockPathBeneathAttr{Allowed_access: r.access, Parent_fd: int32(fd)}
	if !isFolder(fd) {
		attr.Allowed_access &= accessFile
	}
	_, _, errno := unix.Syscall6(unix.SYS_LANDLOCK_ADD_RULE, ruleset, unix.LANDLOCK_RULE_PATH_BENEATH, uintptr(unsafe.Pointer(&attr)), 0, 0, 0)
	if errno != 0 {
		return errno
	}
	return nil
}

func isFolder(fd int) bool {
	var stat unix.Stat_t
	return unix.Fstat(fd, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR
}
