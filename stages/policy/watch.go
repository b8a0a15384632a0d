package policy

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"qalsh/events"
	"qalsh/events/identity"
)

const (
	// timestampTick is the coarsest clock that a file system keeps. Two edits
	// within one tick can leave the same times, so until a file is older than
	// this, its bytes are compared.
	timestampTick = 2 * time.Second
	// retryInvalid is how often an invalid file is loaded again, since the
	// fault can lie outside it: a run_as user who has yet to be made.
	retryInvalid = time.Second
)

// Version is one state of a policy file. Exactly one of Policy and Err is set.
type Version struct {
	// Hash is the SHA-256 of the file's bytes, or zero if it could not be read.
	Hash       events.Hash
	Path, Text string
	Policy     *Policy
	Err        error
}

// Source follows a policy file. It is safe for concurrent use.
type Source struct {
	paths []string
	// watched is the paths and their folders, whose owners and modes matter too.
	watched []string
	host    Host
	now     func() time.Time

	mu      sync.Mutex
	current *Version
	target  string // the file, with links followed
	stamps  []stamp
	// settled says that any edit since the stamps were taken must change them.
	settled bool
	loaded  time.Time
	logins  int64 // a remote host's, as of the last look
}

// stamp is what stat shows of a path. It is zero where there is nothing.
type stamp struct {
	device, inode uint64
	mode, owner   uint32
	size          int64
	// changed is the one time that an editor cannot set.
	changed syscall.Timespec
}

// Watch follows the one of paths that exists. It reads nothing until Current is called.
func Watch(paths []string, host Host) *Source {
	s := &Source{paths: paths, watched: slices.Clone(paths), host: host, now: time.Now}
	for _, path := range paths {
		if dir := filepath.Dir(path); !slices.Contains(s.watched, dir) {
			s.watched = append(s.watched, dir)
		}
	}
	return s
}

// Current returns the file as it is now: the same pointer until it changes.
func (s *Source) Current() *Version {
	s.mu.Lock()
	defer s.mu.Unlock()
	// The time and the stamps are taken before the file is read, so an edit in between is seen next time.
	now := s.now()
	stamps, settled := s.stat(make([]stamp, 0, 4), now)
	retry := s.current == nil || s.current.Err != nil && now.Sub(s.loaded) >= retryInvalid
	if remote := s.host.Remote; remote != nil && remote.Logins() != s.logins {
		retry, s.logins = true, remote.Logins() // what was loaded while it was away could not follow its links
	}
	if s.settled && !retry && slices.Equal(stamps, s.stamps) {
		return s.current
	}
	next, data := s.read(stamps)
	if !slices.Equal(stamps, s.stamps) {
		// A link may now lead to the same text in another file, which has to be hidden in its turn.
		target := resolved(next.Path)
		retry, s.target = retry || target != s.target, target
	}
	s.stamps, s.settled = append(s.stamps[:0], stamps...), settled
	if next.Err == nil {
		if !retry && next.Path == s.current.Path && !s.current.Hash.IsZero() && s.current.Text == string(data) {
			return s.current
		}
		next.Hash, next.Text = sha256.Sum256(data), string(data)
		next.Policy, next.Err = Parse(next.Path, data, s.host)
	}
	s.loaded = now
	if old := s.current; old == nil || old.Err == nil || next.Err == nil || old.Hash != next.Hash || old.Err.Error() != next.Err.Error() {
		s.current = next
	}
	return s.current
}

func (s *Source) stat(stamps []stamp, now time.Time) (all []stamp, settled bool) {
	settled = true
	for i, path := range s.watched {
		var info syscall.Stat_t
		var found stamp
		if err := syscall.Stat(path, &info); err == nil {
			found = stamp{device: info.Dev, inode: info.Ino, mode: info.Mode, owner: info.Uid}
		} else if !errors.Is(err, fs.ErrNotExist) {
			// Something is there, and reading it will say what is wrong.
			found.size = -1
		}
		if i < len(s.paths) && found.mode != 0 {
			found.size, found.changed = info.Size, info.Ctim
			settled = settled && now.Sub(time.Unix(info.Ctim.Unix())) > timestampTick
		}
		stamps = append(stamps, found)
	}
	return stamps, settled
}

func (s *Source) read(stamps []stamp) (*Version, []byte) {
	var present []string
	for i, path := range s.paths {
		if stamps[i] != (stamp{}) {
			present = append(present, path)
		}
	}
	switch {
	case len(present) == 0:
		return &Version{Path: s.paths[0], Err: fmt.Errorf("there is no policy at %s: %w", strings.Join(s.paths, " or "), fs.ErrNotExist)}, nil
	case len(present) > 1:
		return &Version{Path: present[0], Err: fmt.Errorf("both %s exist, and a device has one policy: remove one", strings.Join(present, " and "))}, nil
	}
	data, err := identity.ReadTrusted(present[0], identity.OwnerWrites)
	return &Version{Path: present[0], Err: err}, data
}
