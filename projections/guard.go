package projections

import (
	"fmt"
	"os"
	"runtime/debug"

	bolt "go.etcd.io/bbolt"
	"golang.org/x/sys/unix"
)

// releaseEvery reads, the index lets go of the pages that it has mapped. Each
// read can map a few hundred kilobytes.
const releaseEvery = 64

// guard turns the panic or the fault with which bbolt meets a damaged file into
// an error. It removes the file, so that the next start rebuilds it.
func guard(path string, use func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			_ = os.Remove(path) // if it stays, the damage is met again
			err = fmt.Errorf("the cache %s is damaged (%v): restart the daemon, which rebuilds it from the log", path, cause)
		}
	}()
	return use()
}

// release takes the file's pages out of this process, whose size would otherwise
// grow to that of the index. The kernel still caches them. While a transaction
// is open the mapping cannot move.
func release(tx *bolt.Tx) {
	_, _, _ = unix.Syscall(unix.SYS_MADVISE, tx.DB().Info().Data, uintptr(tx.Size()), unix.MADV_DONTNEED) // only advice
}
