package files

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"qalsh/events"
)

const (
	// MaxLockWait is how long a change waits for others to finish with its file.
	MaxLockWait = 10 * time.Second
	// flock cannot be interrupted, so a lock is tried at intervals that grow to this.
	maxLockPause = 4 * time.Millisecond
	// slowReleaseBytes is the size from which freeing a file's blocks is worth not waiting for.
	slowReleaseBytes = 4 << 20
)

// errRaced means that another process got in between, and that nothing was changed.
var errRaced = errors.New("another process keeps it locked, or keeps changing it: try again later")

// target is a file that is about to be created, replaced or deleted.
type target struct {
	*route
	file handle // nil if there is no file, or if one that cannot be read is to be deleted
	stat unix.Stat_t
	// blind is set where the change does not depend on the old content, so
	// that a log which never stops growing can still be replaced or deleted.
	blind bool
}

// change calls apply with the task's file locked against every other change,
// by this worker or another, and starts again whenever it loses a race.
func (t *task) change(ctx context.Context, want access, apply func(*target) (Result, error)) (Result, error) {
	deadline := time.Now().Add(MaxLockWait)
	for pause := maxLockPause / 32; ; pause = min(2*pause, maxLockPause) {
		result, err := t.changeOnce(want, apply)
		if !errors.Is(err, errRaced) || time.Now().After(deadline) {
			return result, err
		}
		select {
		case <-ctx.Done():
			return Result{}, fmt.Errorf("another process had it locked: %w", ctx.Err())
		case <-time.After(pause):
		}
	}
}

func (t *task) changeOnce(want access, apply func(*target) (Result, error)) (Result, error) {
	if t.scope.Remote != nil {
		remote, err := t.scope.Remote()
		if err != nil {
			return Result{}, err
		}
		remote.changing.Lock()
		defer remote.changing.Unlock()
	}
	to, err := t.openTarget(want)
	if err != nil {
		return Result{}, err
	}
	defer to.release()
	if to.file != nil && to.view == nil {
		// Any other error is a file system without locks, where checkUnchanged is the only guard.
		if err := unix.Flock(descriptorOf(to.file), unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
			return Result{}, errRaced
		}
		// The lock's last holder may have changed the file, or replaced it.
		if err := unix.Fstat(descriptorOf(to.file), &to.stat); err != nil {
			return Result{}, err
		}
		if err := to.checkUnchanged(); err != nil {
			return Result{}, err
		}
	}
	return apply(to)
}

// openTarget finds the task's file, and checks that the user may change it.
func (t *task) openTarget(want access) (*target, error) {
	r, err := t.scope.locate(t.path, want)
	if err != nil {
		return nil, err
	}
	to := &target{route: r, blind: t.op.Verb != events.FileEdit && t.op.Hash == ""}
	if !r.exists() {
		return to, nil
	}
	to.stat = r.last().stat
	switch {
	case want == writing:
		err = to.openForWriting()
	case r.last().kind() == unix.S_IFDIR:
		err = fmt.Errorf("%w, and delete takes one file or link, never a tree", errFolder)
	case r.last().kind() == unix.S_IFREG:
		to.file, _ = r.openFile(os.O_RDONLY) // deleting needs no right to read
	case r.last().kind() != unix.S_IFLNK:
		err = fmt.Errorf("it is a %s, not a regular file or a link", kindName(r.last().kind()))
	}
	if err != nil {
		to.release()
		return nil, err
	}
	return to, nil
}

// openForWriting asks the kernel for the right to write, which a rename would not need.
func (to *target) openForWriting() (err error) {
	// The kernel would let root pass.
	if to.last().kind() == unix.S_IFREG && to.stat.Mode&0o222 == 0 {
		return fmt.Errorf("it is read-only (mode %04o)", modeOf(&to.stat))
	}
	to.file, err = to.openFile(os.O_RDWR)
	if errors.Is(err, unix.ETXTBSY) { // the right is there, and a running program can still be replaced
		to.file, err = to.openFile(os.O_RDONLY)
	}
	return err
}

// checkUnchanged catches a writer that takes no lock, such as an editor.
func (to *target) checkUnchanged() error {
	var now unix.Stat_t
	err := to.statAgain(&now)
	same := sameVersion(&now, &to.stat) || to.blind && inodeOf(&now) == inodeOf(&to.stat)
	if errors.Is(err, fs.ErrNotExist) || err == nil && !same {
		return errRaced
	}
	return err
}

func sameVersion(a, b *unix.Stat_t) bool {
	return inodeOf(a) == inodeOf(b) && a.Size == b.Size && a.Mtim == b.Mtim && a.Ctim == b.Ctim
}

func (to *target) release() {
	closeAll := func() {
		if to.file != nil {
			_ = to.file.Close() // whatever was written has been synced
		}
		to.close()
	}
	if to.file != nil && to.last().stat.Size >= slowReleaseBytes {
		go closeAll()
		return
	}
	closeAll()
}

// makeParents creates the folders that are missing above a new file.
func (to *target) makeParents() error {
	for len(to.missing) > 1 {
		if err := to.makeFolder(to.missing[0]); err != nil {
			return racedIfExists(err)
		}
		if err := to.syncFolder(to.last()); err != nil {
			return err
		}
		if err := to.enter(to.missing[0]); err != nil {
			return err
		}
		if to.missing = to.missing[1:]; to.last().kind() != unix.S_IFDIR {
			return errRaced
		}
	}
	return nil
}

func racedIfExists(err error) error {
	if errors.Is(err, unix.EEXIST) {
		return errRaced
	}
	return err
}

// syncFolder makes a change to a folder's names durable.
func (r *route) syncFolder(folder *step) error {
	if r.view != nil {
		return nil // SFTP has no way to
	}
	opened, err := openFileAt(folder.fd, ".", os.O_RDONLY, 0, folder.path)
	if errors.Is(err, fs.ErrPermission) {
		unix.Sync() // a drop box can be written to, but not opened
		return nil
	}
	if err == nil {
		defer opened.Close()
		err = opened.Sync()
	}
	if err != nil && !errors.Is(err, unix.EINVAL) { // some file systems have no such sync
		return fmt.Errorf("the change was made, but may not survive a crash: %w", cause(err))
	}
	return nil
}
