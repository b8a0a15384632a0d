package store

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// chatLife is how long a device keeps an idle chat.
const chatLife = 72 * time.Hour

// Chat is the mark that a chat has been opened, so that a later process does not set it up again.
type Chat struct{ path string }

// NewChat names the mark of the chat that key stands for.
func NewChat(agentDir, key string) Chat {
	sum := sha256.Sum256([]byte(key))
	return Chat{filepath.Join(agentDir, "chats", hex.EncodeToString(sum[:16]))}
}

// Resume reports whether the chat is open, and if so whether it was given a
// set-up command. It counts as a use of the chat.
func (c Chat) Resume(now time.Time) (open, setUp bool) {
	info, err := os.Stat(c.path)
	if err != nil || now.Sub(info.ModTime()) > chatLife {
		return false, false
	}
	return os.Chtimes(c.path, now, now) == nil, info.Size() > 0
}

// Open marks the chat, and removes the marks of chats that have expired.
func (c Chat) Open(now time.Time, setUp bool) error {
	dir := filepath.Dir(c.path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && now.Sub(info.ModTime()) > chatLife {
			if err := (Chat{filepath.Join(dir, entry.Name())}).Forget(); err != nil {
				return err
			}
		}
	}
	var content []byte
	if setUp {
		content = []byte("set up\n")
	}
	return os.WriteFile(c.path, content, 0o600)
}

// Forget removes the mark.
func (c Chat) Forget() error {
	if err := os.Remove(c.path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
