package files

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"qalsh/events"
	"qalsh/events/text"
)

func (t *task) list(ctx context.Context) (Result, error) {
	return at(t.scope, "list", t.path, reading, func(r *route) (Result, error) {
		if r.exists() && r.last().kind() != unix.S_IFDIR {
			return Result{}, errors.New("it is a " + kindName(r.last().kind()) + ", not a folder")
		}
		entries, err := t.scope.entries(r)
		if err != nil {
			return Result{}, err
		}
		file := &events.FileResult{Mode: modeOf(&r.last().stat), First: max(t.op.Offset, 1), Total: int64(len(entries))}
		var page strings.Builder
		for _, entry := range entries[min(file.First-1, file.Total):] {
			if err := ctx.Err(); err != nil {
				return Result{}, err
			}
			line := r.describe(entry.Name())
			// The first entry is clipped rather than left out, so that paging always advances.
			if file.Count > 0 && (file.Count == t.op.Limit || page.Len()+len(line) >= t.maxBytes) {
				break
			}
			page.WriteString(text.Clip(line, t.maxBytes-1) + "\n")
			file.Count++
		}
		return Result{File: file, Text: page.String(), Notes: endPage(file, "folder", "entry")}, nil
	})
}

// describe gives an entry's type, size and name, with tabs between them.
func (r *route) describe(name string) string {
	folder := r.last()
	var stat unix.Stat_t
	// An entry that has gone, or may not be looked at, is still listed, as unknown.
	_ = r.statEntry(name, &stat)
	kind, size, shown := stat.Mode&unix.S_IFMT, "-", text.Quote(name)
	switch kind {
	case unix.S_IFREG:
		size = strconv.FormatInt(stat.Size, 10)
	case unix.S_IFLNK:
		if target, err := r.readLink(folder, name); err == nil && !folder.inProc {
			shown += " -> " + text.Quote(target)
		}
	}
	return kindName(kind) + "\t" + size + "\t" + shown
}

func kindName(kind uint32) string {
	switch kind {
	case unix.S_IFREG:
		return "file"
	case unix.S_IFDIR:
		return "dir"
	case unix.S_IFLNK:
		return "link"
	case unix.S_IFIFO:
		return "fifo"
	case unix.S_IFSOCK:
		return "socket"
	case unix.S_IFCHR, unix.S_IFBLK:
		return "device"
	}
	return "unknown"
}

func modeOf(stat *unix.Stat_t) int64 { return int64(stat.Mode &^ unix.S_IFMT) }

// endPage sets where the next page starts, and explains a page that is empty.
func endPage(file *events.FileResult, whole, part string) (notes []string) {
	switch {
	case file.Total == 0:
		return []string{"the " + whole + " is empty"}
	case file.First > file.Total:
		return []string{fmt.Sprintf("offset %d is past the end: the last %s is number %d", file.First, part, file.Total)}
	case file.First+file.Count <= file.Total:
		file.Next = file.First + file.Count
	}
	return nil
}
