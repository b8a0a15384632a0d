// Package sandbox confines a worker, and with it every command that it starts.
//
// The daemon calls Plan. A process cloned with Box.Isolate calls Box.Enter and
// then executes the worker, which calls Box.Settle as the commands' user. All
// of this happens once for each worker, so a run pays nothing for it.
package sandbox

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// Spec is what a sandbox must achieve.
type Spec struct {
	Mode    Mode
	Network Network
	// Read, Write and the folders of Path are what Strict shows.
	Read, Write []string
	Path        string
	Hidden      []string
	// Scratch is the folder under which Strict keeps each user's own files.
	Scratch string
	// Cgroups are the mount points of cgroup v2.
	Cgroups []string
	// UID, GID and Home are those of the commands' user.
	UID, GID int
	Home     string
}

// Means is what keeps commands from the hidden paths.
type Means string

// The means, as receipts name them.
const (
	ByNothing     Means = "none"
	ByPermissions Means = "permissions"
	ByNamespace   Means = "mount-namespace"
	ByLandlock    Means = "landlock"
)

// Box is one way to meet a Spec. It is codec-encodable.
type Box struct {
	Mode    Mode
	Network Network
	Means   Means
	// UserNamespace is set where the daemon may not make a mount namespace without one.
	UserNamespace bool
	// OtherUser is set where commands do not run as the daemon's user.
	OtherUser bool
	// Landlock is the version of the kernel's Landlock ABI, or 0.
	Landlock int
	// Hidden holds real paths, none under another.
	Hidden  []string
	Cgroups []string
	// Layers make up Strict's file system, parents first.
	Layers []Layer
	// Home is the commands' HOME, and Env what else they need to work here.
	Home string
	Env  []string
}

// Plan returns the ways to meet a spec, best first: only trying one shows
// whether the system allows it. They hold until the Watch reports a change.
func Plan(spec Spec) ([]Box, *Watch, error) {
	box := Box{
		Mode: spec.Mode, Network: spec.Network, Home: spec.Home, Cgroups: spec.Cgroups,
		OtherUser: spec.UID != os.Geteuid(), Landlock: landlockVersion(),
	}
	if box.Mode == "" {
		box.Mode = Auto
	}
	if box.Network == "" {
		box.Network = Any
	}
	switch {
	case box.Network != Any && box.Network != Loopback && box.Network != None:
		return nil, nil, fmt.Errorf("network %q is not one of any, loopback and none", box.Network)
	case box.Network != Any && box.Mode != Strict:
		return nil, nil, fmt.Errorf("network: %s needs sandbox: strict", box.Network)
	}
	for _, path := range spec.Hidden {
		if !filepath.IsAbs(path) {
			return nil, nil, fmt.Errorf("cannot hide %q, which is not an absolute path", path)
		}
	}
	watch := new(Watch)
	switch box.Mode {
	case Off:
		box.Means = ByNothing
		return []Box{box}, watch, nil
	case Auto:
		return planAuto(box, spec, watch), watch, nil
	case Strict:
		boxes, err := planStrict(box, spec, watch)
		return boxes, watch, err
	}
	return nil, nil, fmt.Errorf("sandbox %q is not one of auto, strict and off", box.Mode)
}

func (b Box) by(means Means, userNamespace bool) Box {
	b.Means, b.UserNamespace = means, userNamespace
	return b
}

// Cure tells the owner what to do when no Box of this mode can be entered.
func (b *Box) Cure() string {
	switch {
	case b.Mode == Strict:
		return "sandbox: strict needs mount namespaces, which an ordinary user gets only where unprivileged user namespaces are allowed; " +
			"allow them, or run the daemon as root with run_as"
	case b.Mode == Auto && b.OtherUser:
		return "make qalsh's files unreadable to the run_as user"
	case b.Mode == Auto:
		return "nothing here can keep commands from qalsh's own keys; " +
			"run the daemon as root and set run_as to another user, or allow user namespaces"
	}
	return "check the limits on the daemon's processes and open files"
}

// Enforced names the controls that the box applies, for receipts.
func (b *Box) Enforced() []string {
	enforced := []string{"sandbox=" + string(b.Mode), "hidden=" + string(b.Means)}
	switch {
	case b.Mode == Off:
	case b.guardsOwnUser() && b.Landlock >= landlockScopes:
		enforced = append(enforced, "signals=landlock")
	case b.OtherUser:
		enforced = append(enforced, "signals=permissions")
	default:
		enforced = append(enforced, "signals=open")
	}
	if b.Mode != Strict {
		return enforced
	}
	sockets := "sockets=landlock"
	if b.Landlock < landlockSockets {
		sockets = "sockets=mount-namespace"
	}
	return append(enforced, sockets, "network="+string(b.Network))
}

// guardsOwnUser reports whether the box takes away what the commands' user could otherwise do.
// Another user under Auto keeps it all, so that sudo gives what its rules say.
func (b *Box) guardsOwnUser() bool { return b.Mode == Strict || b.Mode == Auto && !b.OtherUser }

// BarsSudo reports whether setuid programs gain nothing in the box.
func (b *Box) BarsSudo() bool {
	// Landlock demands this of all but a holder of CAP_SYS_ADMIN, as root is in a plain mount namespace.
	return b.Mode == Strict || b.UserNamespace || b.Means == ByLandlock
}

// AllowsCgroups reports whether a worker in the box can make cgroups. Landlock
// alone cannot let it do so and stop its commands from doing the same.
func (b *Box) AllowsCgroups() bool { return b.Means != ByLandlock }

// Isolate adds the box's namespaces to the attributes of the process that will enter it.
func (b *Box) Isolate(attr *syscall.SysProcAttr) {
	if b.Means != ByNamespace {
		return
	}
	attr.Cloneflags |= unix.CLONE_NEWNS
	if b.Mode == Strict {
		attr.Cloneflags |= unix.CLONE_NEWIPC
	}
	if b.Network != Any {
		attr.Cloneflags |= unix.CLONE_NEWNET
	}
	if b.UserNamespace {
		attr.Cloneflags |= unix.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: os.Geteuid(), HostID: os.Geteuid(), Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: os.Getegid(), HostID: os.Getegid(), Size: 1}}
		attr.AmbientCaps = []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN}
	}
}

// Enter confines the calling thread, to which it ties the goroutine for good.
// Landlock and capabilities bind one thread, so the caller must then execute
// /proc/self/exe. That program may still manage cgroup, which may be nil.
func (b *Box) Enter(cgroup *os.File) error {
	runtime.LockOSThread()
	if b.Means == ByNamespace {
		if err := b.mount(); err != nil {
			return err
		}
	}
	if b.Network == Loopback {
		if err := raiseLoopback(); err != nil {
			return fmt.Errorf("bringing up the loopback interface: %w", err)
		}
	}
	if !b.guardsOwnUser() {
		return nil
	}
	if b.BarsSudo() {
		if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
			return fmt.Errorf("setting no_new_privs: %w", err)
		}
	}
	if err := b.restrict(cgroup); err != nil {
		return fmt.Errorf("applying Landlock: %w", err)
	}
	if err := b.dropCapabilities(); err != nil {
		return fmt.Errorf("dropping capabilities: %w", err)
	}
	return nil
}

func (b *Box) mount() error {
	// The machine's later mounts come in, and none of ours goes out.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return fmt.Errorf("making a mount namespace: %w", err)
	}
	if b.Mode == Strict {
		return enterRoot(b.Layers)
	}
	return b.coverHidden()
}

// Settle finishes the box from inside, as the commands' user, who is called name.
func (b *Box) Settle(name string) error {
	if b.Mode == Strict {
		return furnishScratch(name)
	}
	if b.Means == ByPermissions {
		return checkUnreachable(b.Hidden)
	}
	return nil
}

func raiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}

// absent reports whether an error means that this user has no such path to reach.
func absent(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.EACCES)
}
