// Package chats keeps what carries over between the lines of a chat, sealed and
// in memory-backed storage, and makes the calls of one chat take turns.
package chats

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"qalsh/events"
	"qalsh/events/codec"
	"qalsh/events/identity"
)

const (
	// MaxIdle is how long a chat lasts after it was last loaded or saved.
	MaxIdle = 72 * time.Hour
	// MaxStateBytes bounds one chat's sealed directory and variables.
	MaxStateBytes = identity.MaxTrustedBytes

	// Beyond either of these, a caller's longest idle chat is dropped.
	maxCallerChats = 1024
	maxCallerBytes = 16 << 20
)

// ErrMissing means that a chat was never saved, has expired, or was dropped.
var ErrMissing = errors.New("no such chat")

// Store holds a device's chats: a folder for each caller, and in it a file for
// each chat, whose modification time is its last use. It is safe for concurrent use.
type Store struct {
	device *identity.Secret
	sealer identity.Sealer
	unfit  error

	mu  sync.Mutex
	dir string
	// callers mirrors the files of those who have saved, so that keeping
	// within the bounds needs no listing.
	callers map[identity.Key]usage
}

// Open finds a device's chats. It creates nothing until one is saved. On a
// machine with no fit place for them, the store is empty and every Save says why.
func Open(device *identity.Secret) *Store {
	store, err := openIn(sharedMemory, device)
	if err != nil {
		return &Store{unfit: err}
	}
	return store
}

func openIn(parent string, device *identity.Secret) (*Store, error) {
	if err := checkParent(parent); err != nil {
		return nil, err
	}
	dir, err := findFolder(parent, device)
	if err != nil {
		return nil, err
	}
	sealer := identity.NewSealer(device.Derive("chat state"))
	return &Store{device: device, sealer: sealer, dir: dir, callers: make(map[identity.Key]usage)}, nil
}

// Dir is the store's folder, which exists only while it holds chats.
func (s *Store) Dir() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.dir
}

// Load returns a chat's state, and counts as a use of it. Any error but
// ErrMissing means that the state is damaged; the next Save replaces it.
func (s *Store) Load(caller identity.Key, chat string, now time.Time) (events.Shell, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !isPrivate(s.dir) {
		return events.Shell{}, ErrMissing
	}
	name := fileName(chat)
	path := filepath.Join(s.callerDir(caller), name)
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && expired(info.ModTime(), now) {
		return events.Shell{}, ErrMissing
	}
	state, err := s.read(path, binding(caller, chat))
	if err == nil {
		err = os.Chtimes(path, now, now)
	}
	if err != nil {
		return events.Shell{}, fmt.Errorf("the chat's saved state is damaged: %w", err)
	}
	if files, ok := s.callers[caller]; ok {
		files[name] = file{used: now, size: info.Size()}
	}
	return *state, nil
}

func (s *Store) read(path string, binding []byte) (*events.Shell, error) {
	sealed, err := identity.ReadTrusted(path, identity.OwnerOnly)
	if err != nil {
		return nil, err
	}
	plain, err := s.sealer.Open(sealed, binding)
	if err != nil {
		return nil, err
	}
	return codec.Decode[events.Shell](plain)
}

// Save replaces a chat's state. If it fails, the chat is gone: its next line
// must not run in the directory that the last one left.
func (s *Store) Save(caller identity.Key, chat string, state events.Shell, now time.Time) error {
	if s.unfit != nil {
		return s.unfit
	}
	sealed := s.sealer.Seal(codec.Encode(&state), binding(caller, chat))
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.makeFolder(); err != nil {
		return fmt.Errorf("cannot save the chat: %w", err)
	}
	name := fileName(chat)
	if err := s.write(caller, name, sealed, now); err != nil {
		delete(s.callers, caller)
		return fmt.Errorf("cannot save the chat: %w", errors.Join(err, os.RemoveAll(filepath.Join(s.callerDir(caller), name))))
	}
	return nil
}

func (s *Store) write(caller identity.Key, name string, sealed []byte, now time.Time) error {
	if len(sealed) > MaxStateBytes {
		return fmt.Errorf("its variables take %d bytes and the limit is %d: keep large values in files", len(sealed), MaxStateBytes)
	}
	dir := s.callerDir(caller)
	files, known := s.callers[caller]
	if !known {
		files = readUsage(dir)
		s.callers[caller] = files
	}
	before := files[name]
	files[name] = file{used: now, size: int64(len(sealed))}
	if files[name].size > before.size {
		if err := files.makeRoom(dir, name); err != nil {
			return err
		}
	}
	path := filepath.Join(dir, name)
	err := identity.WriteFile(path, sealed)
	if errors.Is(err, fs.ErrNotExist) {
		if err = os.Mkdir(dir, 0o700); err == nil {
			err = identity.WriteFile(path, sealed)
		}
	}
	if err != nil {
		return err
	}
	return os.Chtimes(path, now, now)
}

// Forget drops all of a caller's chats.
func (s *Store) Forget(caller identity.Key) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.callers, caller)
	if isPrivate(s.dir) {
		_ = os.RemoveAll(s.callerDir(caller)) // what stays is sealed, and expires
		_ = os.Remove(s.dir)                  // only if it is empty
	}
}

// Sweep frees the memory of expired chats. What it cannot remove, Load still refuses.
func (s *Store) Sweep(now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.callers)
	if !isPrivate(s.dir) {
		return
	}
	callers, _ := os.ReadDir(s.dir)
	for _, caller := range callers {
		dir := filepath.Join(s.dir, caller.Name())
		if caller.IsDir() {
			for name, file := range readUsage(dir) {
				if expired(file.used, now) {
					_ = os.RemoveAll(filepath.Join(dir, name))
				}
			}
		}
		_ = os.Remove(dir) // only if it is empty
	}
	_ = os.Remove(s.dir)
}

func (s *Store) callerDir(caller identity.Key) string {
	return filepath.Join(s.dir, caller.Fingerprint())
}

func fileName(chat string) string {
	sum := sha256.Sum256([]byte(chat))
	return hex.EncodeToString(sum[:16])
}

// binding ties a sealed state to its place, so that a copy elsewhere does not open.
func binding(caller identity.Key, chat string) []byte { return append(caller[:], chat...) }

func expired(used, now time.Time) bool { return now.Sub(used) > MaxIdle }
