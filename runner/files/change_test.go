package files

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"qalsh/events"
)

func TestWriteCreatesFolders(t *testing.T) {
	s := newSite(t)
	var writers sync.WaitGroup
	for i := range 8 {
		writers.Go(func() {
			result := s.do(writeOp("~/a/b/"+fmt.Sprint(i%2), "\x00\r\n"))
			if result.File == nil || result.File.Hash != sum("\x00\r\n") || result.File.Mode != 0o644 {
				t.Errorf("got %+v", result)
			}
		})
	}
	writers.Wait()
	s.hasOnly("rw/a/b", "0", "1")
	s.holds("rw/a/b/1", "\x00\r\n")
	s.fails(writeOp("rw/a", "x"), "folder")
	s.fails(writeOp("rw/a/b/1/f", "x"), "not a directory")
}

func TestChangesKeepAttributesAndLinks(t *testing.T) {
	for _, op := range writesTo("rw/symlink") {
		for _, hardLink := range []bool{false, true} {
			for _, mode := range []uint32{0o750, 0o600, 0o4755} {
				s := newSite(t)
				s.put("rw/f", "old")
				s.link("rw/symlink", "f")
				if hardLink {
					must(t, os.Link(s.abs("rw/f"), s.abs("ro/hard")))
				}
				if groups, _ := os.Getgroups(); os.Geteuid() == 0 {
					must(t, os.Chown(s.abs("rw/f"), 1234, 5678))
				} else if len(groups) > 0 {
					must(t, os.Chown(s.abs("rw/f"), -1, groups[len(groups)-1]))
				}
				must(t, unix.Chmod(s.abs("rw/f"), mode))
				hasXattrs := unix.Setxattr(s.abs("rw/f"), "user.note", []byte("kept"), 0) == nil
				before := s.stat("rw/f")

				file := s.succeeds(op).File
				s.holds("rw/f", "uploaded")
				s.hasOnly("rw", "f", "symlink")
				after, note := s.stat("rw/f"), make([]byte, 4)
				_, err := unix.Getxattr(s.abs("rw/f"), "user.note", note)
				if after.Mode != before.Mode || after.Uid != before.Uid || after.Gid != before.Gid || hasXattrs && string(note) != "kept" ||
					hardLink != (after.Ino == before.Ino) || s.stat("rw/symlink").Mode&unix.S_IFMT != unix.S_IFLNK {
					t.Fatalf("%s: %+v became %+v (xattr: %v)", op.Verb, before, after, err)
				}
				if file.Before != sum("old") || file.Hash != sum("uploaded") || file.Mode != int64(mode) {
					t.Fatalf("%s: %+v", op.Verb, file)
				}
			}
		}
	}
}

func TestFoldersDefaultACLIsNotInherited(t *testing.T) {
	s := newSite(t)
	s.put("rw/f", "old")
	// Version 2, then owner rw, user 1234 rw, group r, mask rw, others none.
	const acl = "\x02\x00\x00\x00" + "\x01\x00\x06\x00\xff\xff\xff\xff" + "\x02\x00\x06\x00\xd2\x04\x00\x00" +
		"\x04\x00\x04\x00\xff\xff\xff\xff" + "\x10\x00\x06\x00\xff\xff\xff\xff" + "\x20\x00\x00\x00\xff\xff\xff\xff"
	if err := unix.Setxattr(s.abs("rw"), "system.posix_acl_default", []byte(acl), 0); err != nil {
		t.Skip("the file system has no ACLs:", err)
	}
	s.succeeds(replace("old", "new"))
	if _, err := unix.Getxattr(s.abs("rw/f"), "system.posix_acl_access", nil); !errors.Is(err, unix.ENODATA) {
		t.Fatalf("the file gained an ACL: %v", err)
	}
}

func TestModesAreHonoured(t *testing.T) {
	s := newSite(t)
	s.put("rw/fixed", "old")
	s.put("rw/closed/f", "old")
	must(t, os.Chmod(s.abs("rw/fixed"), 0o444))
	must(t, os.Chmod(s.abs("rw/closed"), 0o555))
	defer func() { must(t, os.Chmod(s.abs("rw/closed"), 0o755)) }()
	for _, op := range writesTo("rw/fixed") {
		s.fails(op, "read-only (mode 0444)")
		s.holds("rw/fixed", "old")

		op.Path = "rw/closed/f"
		s.put(op.Path, "old")
		s.succeeds(op)
		s.holds(op.Path, "uploaded")
	}
}

func TestRunningProgramCanBeReplaced(t *testing.T) {
	s := newSite(t)
	program, err := os.ReadFile("/bin/cat")
	must(t, err)
	must(t, os.WriteFile(s.abs("rw/cat"), program, 0o755))
	running := exec.Command(s.abs("rw/cat"))
	input, err := running.StdinPipe()
	must(t, err)
	must(t, running.Start())
	defer func() { must(t, errors.Join(input.Close(), running.Wait())) }()
	s.succeeds(uploadOp("rw/cat"))
	s.holds("rw/cat", "uploaded")
}

type brokenBelow struct{ offset int64 }

func (b brokenBelow) ReadAt(chunk []byte, offset int64) (int, error) {
	copy(chunk, strings.Repeat("n", len(chunk)))
	if offset < b.offset {
		return len(chunk) / 2, unix.EIO
	}
	return len(chunk), nil
}

func TestOverwriteIsUndoneOnError(t *testing.T) {
	s := newSite(t)
	s.put("rw/f", "old content")
	to, err := (&task{path: s.abs("rw/f"), scope: s.scope}).openTarget(writing)
	must(t, err)
	defer to.release()
	for _, broken := range []brokenBelow{{100}, {1}} { // while it grows, and once old bytes have gone
		if err := to.overwrite(broken, 50); !errors.Is(err, unix.EIO) {
			t.Fatalf("got %v", err)
		}
		s.holds("rw/f", "old content")
	}
}

func TestNamedDraftLeavesNothing(t *testing.T) {
	s := newSite(t)
	for _, c := range []struct {
		place         func(*draft, int, string) error
		content, want string
	}{{(*draft).create, "1", "1"}, {(*draft).create, "2", "1"}, {(*draft).replace, "3", "3"}} {
		d, err := newNamedDraft(unix.AT_FDCWD, s.abs("rw"), privateMode)
		must(t, err)
		_, err = d.Write([]byte(c.content))
		must(t, err)
		if err := c.place(d, unix.AT_FDCWD, s.abs("rw/f")); (err == nil) != (c.content == c.want) {
			t.Fatalf("%s: %v", c.content, err)
		}
		d.discard()
		s.holds("rw/f", c.want)
		s.hasOnly("rw", "f")
	}
}

const editors, editsEach = 4, 10

// insertMany adds lines to root/f from several goroutines at once.
func insertMany(root, who string) error {
	failures := make([]error, editors)
	var all sync.WaitGroup
	for editor := range editors {
		all.Go(func() {
			for n := range editsEach {
				op := editOp(root+"/f", "END", fmt.Sprintln(who, editor, n)+"END")
				if result := Do(context.Background(), Request{Op: op, Scope: Scope{Write: []string{root}}}, Copy{}); result.File == nil {
					failures[editor] = fmt.Errorf("%+v", result)
				}
			}
		})
	}
	all.Wait()
	return errors.Join(failures...)
}

func TestNoEditIsLostToAnother(t *testing.T) {
	for _, inPlace := range []bool{false, true} {
		s := newSite(t)
		s.put("rw/f", "END")
		if inPlace {
			must(t, os.Link(s.abs("rw/f"), s.abs("ro/hard")))
		}
		other := secondWorker(t, "edit", s.abs("rw"))
		must(t, other.Start())
		// Both must be at work at once.
		for deadline := time.Now().Add(time.Minute); s.stat("rw/f").Size == int64(len("END")) && time.Now().Before(deadline); {
			time.Sleep(time.Millisecond)
		}
		must(t, errors.Join(insertMany(s.abs("rw"), "this"), other.Wait()))
		if got := s.succeeds(readOp("rw/f")).File.Total; got != 2*editors*editsEach+1 {
			t.Fatalf("in place %v: the file has %d lines", inPlace, got)
		}
		s.hasOnly("rw", "f")
	}
}

func TestWriterThatTakesNoLockIsNoticed(t *testing.T) {
	s := newSite(t)
	s.put("rw/f", "old")
	var seen []int64
	editing := &task{op: replace("old", "new"), path: s.abs("rw/f"), scope: s.scope}
	_, err := editing.change(t.Context(), writing, func(to *target) (Result, error) {
		if seen = append(seen, to.stat.Size); len(seen) == 1 {
			s.put("rw/f", "from an editor")
		}
		return Result{}, to.store([]byte("new"))
	})
	if err != nil || fmt.Sprint(seen) != "[3 14]" {
		t.Fatalf("the attempts saw sizes %v: %v", seen, err)
	}
}

func TestWaitForALockEndsWithTheContext(t *testing.T) {
	s := newSite(t)
	s.put("rw/f", "old")
	holder, err := os.Open(s.abs("rw/f"))
	must(t, err)
	defer holder.Close()
	must(t, unix.Flock(int(holder.Fd()), unix.LOCK_EX))
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	contains(t, Do(ctx, Request{Op: writeOp(s.abs("rw/f"), "new"), Scope: s.scope}, Copy{}).Failure, "deadline exceeded")
	s.holds("rw/f", "old")
}

func TestDelete(t *testing.T) {
	s := newSite(t)
	s.put("rw/d/f", "old")
	s.put("out/f", "kept")
	s.link("rw/link", "../out/f")
	s.fails(deleteOp("rw/d"), "never a tree")
	s.fails(deleteOp("rw/none"), "no such file")
	s.succeeds(deleteOp("rw/link"))
	if file := s.succeeds(deleteOp("rw/d/f")).File; *file != (events.FileResult{Path: s.abs("rw/d/f"), Size: 3, Mode: 0o644, Before: sum("old")}) {
		t.Errorf("got %+v", file)
	}
	s.put("rw/huge", "")
	must(t, os.Truncate(s.abs("rw/huge"), 1<<40))
	contains(t, fmt.Sprint(s.succeeds(deleteOp("rw/huge")).Notes), "hash was not taken")
	s.hasOnly("rw", "d")
	s.hasOnly("rw/d")
	s.holds("out/f", "kept")
}
