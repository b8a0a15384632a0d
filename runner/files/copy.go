package files

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"qalsh/events"
)

// maxKernelFileBytes bounds the download of a file whose length only reading it reveals.
const maxKernelFileBytes = 16 << 20

func (t *task) download(ctx context.Context, stream Copy) (Result, error) {
	if stream.Download == nil {
		return Result{}, errors.New("the request has no stream to carry the bytes")
	}
	return t.withFile(ctx, func(file handle, stat *unix.Stat_t) (Result, error) {
		source, size := io.Reader(file), stat.Size
		// Files in /proc and /sys take no blocks, and state a size of nothing or of one page.
		if stat.Blocks == 0 && size <= int64(os.Getpagesize()) {
			whole, err := io.ReadAll(io.LimitReader(file, maxKernelFileBytes+1))
			if err != nil {
				return Result{}, err
			}
			if len(whole) > maxKernelFileBytes {
				return Result{}, fmt.Errorf("it states no size, and has more than %d bytes", maxKernelFileBytes)
			}
			source, size = bytes.NewReader(whole), int64(len(whole))
		}
		if stream.Size != nil {
			stream.Size(size)
		}
		sent, hash, err := pump(ctx, stream.Download, io.LimitReader(source, size))
		if err != nil {
			return Result{}, err
		}
		var now unix.Stat_t
		if err := statOpen(file, &now); err != nil {
			return Result{}, err
		}
		if sent != size || now.Size != stat.Size {
			return Result{}, fmt.Errorf("its size changed from %d to %d bytes during the copy: try again when nothing is writing to it", stat.Size, now.Size)
		}
		result := Result{File: &events.FileResult{Size: size, Mode: modeOf(stat), Hash: hash}}
		if now.Mtim != stat.Mtim {
			result.Notes = []string{"the file was written to during the copy, which may hold both old and new bytes"}
		}
		return result, nil
	})
}

// upload takes the bytes into a draft, and locks the target only to put that in place.
func (t *task) upload(ctx context.Context, stream Copy) (Result, error) {
	if stream.Upload == nil || stream.Sum == nil {
		return Result{}, errors.New("the request has no stream to carry the bytes")
	}
	first, err := t.openUploadTarget()
	if err != nil {
		return Result{}, err
	}
	defer first.release()
	d, err := first.newDraft(cmp.Or(uint32(t.op.Mode&0o777), newFileMode))
	if first.exists() && cannotRename(err) {
		d, err = newDraft(unix.AT_FDCWD, os.TempDir(), privateMode)
	}
	if err != nil {
		return Result{}, err
	}
	defer d.discard()

	// The old content is hashed while the new arrives.
	var before Result
	var beforeErr error
	hashing, stop := context.WithCancel(ctx)
	hashed := make(chan struct{})
	go func() {
		defer close(hashed)
		before, beforeErr = t.recordBefore(hashing, first)
	}()
	defer func() { stop(); <-hashed }()

	hash, err := t.receive(ctx, d, stream)
	if err != nil {
		return Result{}, err
	}
	<-hashed
	return t.change(ctx, writing, func(to *target) (Result, error) {
		result, err := before, beforeErr
		if !sameVersion(&to.stat, &first.stat) {
			result, err = t.recordBefore(ctx, to)
		}
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return Result{}, err
		}
		err = to.put(d)
		result.File.Size, result.File.Mode, result.File.Hash = d.size, modeOf(&to.stat), hash
		return result, err
	})
}

// openUploadTarget settles the task's path: a folder takes the upload's own name.
func (t *task) openUploadTarget() (*target, error) {
	if !namesFolder(t.op.Path) {
		to, err := t.openTarget(writing)
		if !errors.Is(err, errFolder) || t.op.Name == "" {
			return to, err
		}
	}
	t.path = path.Join(t.path, t.op.Name)
	return t.openTarget(writing)
}

// receive fills a draft with exactly the bytes that were announced.
func (t *task) receive(ctx context.Context, d *draft, stream Copy) (hash string, err error) {
	if disk := d.disk(); disk.Blocks > 0 && disk.Bsize > 0 && uint64(t.op.Size/disk.Bsize) > disk.Bfree {
		return "", fmt.Errorf("it has %d bytes, and the disk has room for %d", t.op.Size, disk.Bfree*uint64(disk.Bsize))
	}
	// One byte more than was announced is enough to tell, and lets the reader report its end.
	size, hash, err := pump(ctx, d, io.LimitReader(stream.Upload, max(t.op.Size, t.op.Size+1)))
	switch {
	case err != nil:
		return "", fmt.Errorf("the copy broke off, and nothing was changed: %w", cause(err))
	case size != t.op.Size:
		return "", fmt.Errorf("what arrived is not the %d bytes that were announced, and nothing was changed: copy it again", t.op.Size)
	case hash != stream.Sum().String():
		return "", errors.New("what arrived does not have the sender's hash, and nothing was changed: copy it again")
	}
	return hash, nil
}
