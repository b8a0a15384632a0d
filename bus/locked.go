package bus

import (
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Locked reports whether a server has the store open. It takes no lock itself,
// so asking never makes a Start fail.
func Locked(storeDir string) bool {
	lock, err := os.Open(filepath.Join(storeDir, lockFile))
	if err != nil {
		return false
	}
	defer lock.Close()
	holder := unix.Flock_t{Type: unix.F_WRLCK}
	return unix.FcntlFlock(lock.Fd(), unix.F_OFD_GETLK, &holder) == nil && holder.Type != unix.F_UNLCK
}
