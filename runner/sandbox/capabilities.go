package sandbox

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// revealing are the capabilities with which root could lift a cover, open a
// file by its handle or its disk, or read another process's or the kernel's memory.
const revealing uint64 = 1<<unix.CAP_SYS_ADMIN | 1<<unix.CAP_DAC_READ_SEARCH | 1<<unix.CAP_MKNOD |
	1<<unix.CAP_SYS_PTRACE | 1<<unix.CAP_PERFMON | 1<<unix.CAP_BPF | 1<<unix.CAP_SYS_RAWIO | 1<<unix.CAP_SYS_MODULE

func (b *Box) keptCapabilities() uint64 {
	switch {
	case b.OtherUser: // the worker loses these two as it becomes that user
		return 1<<unix.CAP_SETUID | 1<<unix.CAP_SETGID
	case b.Mode == Auto && os.Geteuid() == 0:
		return ^revealing
	}
	return 0
}

// dropCapabilities takes from the calling thread, and from all that it executes, every capability not kept.
func (b *Box) dropCapabilities() error {
	kept := b.keptCapabilities()
	for capability := range uintptr(64) {
		if kept&(1<<capability) != 0 {
			continue
		}
		err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0)
		// EINVAL is past the kernel's last one. Under no_new_privs, what is dropped below never comes back.
		if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.EPERM) && b.BarsSudo() {
			break
		}
		if err != nil {
			return err
		}
	}
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return err
	}
	for i := range sets {
		permitted := sets[i].Permitted & uint32(kept>>(32*i))
		sets[i] = unix.CapUserData{Permitted: permitted, Effective: permitted}
	}
	return unix.Capset(&header, &sets[0])
}
