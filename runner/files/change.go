package files

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"qalsh/events"
)

var errStale = errors.New("it has changed since that hash was taken: read it again")

func (t *task) write(ctx context.Context) (Result, error) {
	content := []byte(t.op.Content)
	return t.change(ctx, writing, func(to *target) (Result, error) {
		result, err := t.recordBefore(ctx, to)
		if err != nil {
			return Result{}, err
		}
		err = to.store(content)
		result.File.Size, result.File.Mode, result.File.Hash = int64(len(content)), modeOf(&to.stat), hashOf(content)
		return result, err
	})
}

func (t *task) edit(ctx context.Context) (Result, error) {
	return t.change(ctx, writing, func(to *target) (Result, error) {
		if !to.exists() {
			return Result{}, unix.ENOENT
		}
		if to.stat.Size > MaxEditBytes {
			return Result{}, fmt.Errorf("it has %d bytes, and the most that can be edited is %d: replace it whole with `qalsh cp`", to.stat.Size, MaxEditBytes)
		}
		raw := make([]byte, to.stat.Size)
		if _, err := to.file.ReadAt(raw, 0); errors.Is(err, io.EOF) {
			return Result{}, errRaced
		} else if err != nil {
			return Result{}, err
		}
		file := &events.FileResult{Size: to.stat.Size, Mode: modeOf(&to.stat), Before: hashOf(raw)}
		if err := t.checkHash(file.Before); err != nil {
			return Result{}, err
		}
		before, err := decode(raw)
		if err != nil {
			return Result{}, err
		}
		s, err := plan(before, t.op)
		if err != nil {
			return Result{}, err
		}
		if before[s.from:s.to] == s.added {
			file.Hash = file.Before
			return Result{File: file, Notes: []string{"the new text is the same as the old, so nothing was written"}}, nil
		}
		after := before[:s.from] + s.added + before[s.to:]
		content, err := encodeLike(raw, []byte(after))
		if err != nil {
			return Result{}, err
		}
		file.Size, file.Hash = int64(len(content)), hashOf(content)
		result := Result{File: file, Text: unifiedDiff(t.path, before, after, t.maxBytes)}
		if beyondASCII := utf8.RuneCountInString(s.added) < len(s.added); beyondASCII && !utf8.ValidString(before) {
			result.Notes = []string{"the file is not UTF-8, but new_text went in as UTF-8: other programs may misread its characters beyond ASCII"}
		}
		return result, to.store(content)
	})
}

func (t *task) delete(ctx context.Context) (Result, error) {
	return t.change(ctx, unlinking, func(to *target) (Result, error) {
		if !to.exists() {
			return Result{}, unix.ENOENT
		}
		result, err := t.recordBefore(ctx, to)
		if err != nil {
			return Result{}, err
		}
		if err := to.unlink(); err != nil {
			return Result{}, err
		}
		result.File.Size, result.File.Mode = to.stat.Size, modeOf(&to.stat)
		return result, to.syncFolder(to.folder())
	})
}

// recordBefore starts a Result with the hash of what is about to be lost, and checks the caller's against it.
func (t *task) recordBefore(ctx context.Context, to *target) (Result, error) {
	result := Result{File: &events.FileResult{}}
	if to.file != nil && to.stat.Size > MaxHashBeforeBytes && t.op.Hash == "" {
		result.Notes = []string{fmt.Sprintf("the old file had over %d bytes, so its hash was not taken", MaxHashBeforeBytes)}
	} else if to.file != nil {
		var err error
		if result.File.Before, err = hashFile(ctx, to.file, to.stat.Size); err != nil {
			return Result{}, err
		}
	}
	return result, t.checkHash(result.File.Before)
}

func hashFile(ctx context.Context, file handle, size int64) (string, error) {
	_, hash, err := pump(ctx, io.Discard, io.NewSectionReader(file, 0, size))
	return hash, err
}

func (t *task) checkHash(now string) error {
	if t.op.Hash != "" && !strings.EqualFold(t.op.Hash, now) {
		return errStale
	}
	return nil
}
