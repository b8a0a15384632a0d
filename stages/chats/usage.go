package chats

import (
	"os"
	"path/filepath"
	"time"
)

// usage is one caller's files, by name.
type usage map[string]file

type file struct {
	used time.Time
	size int64
}

// readUsage lists a caller's folder. One that is not there holds nothing.
func readUsage(dir string) usage {
	entries, _ := os.ReadDir(dir)
	files := make(usage, len(entries))
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			files[entry.Name()] = file{used: info.ModTime(), size: info.Size()}
		}
	}
	return files
}

// makeRoom drops the longest idle files, other than keep, until the rest are within the bounds.
func (u usage) makeRoom(dir, keep string) error {
	for {
		var (
			total  int64
			idlest string
			since  time.Time
		)
		for name, f := range u {
			total += f.size
			if name != keep && (idlest == "" || f.used.Before(since)) {
				idlest, since = name, f.used
			}
		}
		if len(u) <= maxCallerChats && total <= maxCallerBytes {
			return nil
		}
		if err := os.RemoveAll(filepath.Join(dir, idlest)); err != nil {
			return err
		}
		delete(u, idlest)
	}
}
