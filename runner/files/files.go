// Package files carries out file operations within a Scope. It runs in the
// worker, as the run_as user, and every function is safe for concurrent use.
//
// A path is opened one name at a time, without following links, and judged by
// where that really led. All later work goes through those descriptors.
package files

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"syscall"

	"qalsh/events"
)

// Limits on the files that an operation takes.
const (
	// MaxEditBytes is the largest file that can be edited, since an edit holds it in memory.
	MaxEditBytes = 16 << 20
	// MaxFolderEntries is the largest folder that can be listed or globbed, since it is sorted in memory.
	MaxFolderEntries = 500_000
	// MaxHashBeforeBytes is the largest file that is hashed only to record what was replaced or deleted.
	MaxHashBeforeBytes = 1 << 30
	// DefaultMaxBytes bounds a Result's Text where the Request does not.
	DefaultMaxBytes = 64 << 10
)

// Request is one file operation, and the bounds on it.
type Request struct {
	Op events.FileOp `json:"op"`
	// Dir is where a relative path starts, or "".
	Dir   string `json:"dir,omitempty"`
	Scope Scope  `json:"scope"`
	// MaxBytes bounds the Result's Text.
	MaxBytes int64 `json:"max_bytes,omitempty"`
}

// Result is how an operation ended. Exactly one of File, Failure and Refusal is set.
type Result struct {
	File *events.FileResult `json:"file,omitempty"`
	// Text is the lines read, without numbers, or the listing, or the diff. It is not sanitised.
	Text string `json:"text,omitempty"`
	// Failure says why an admitted operation failed. It can quote lines of the file.
	Failure string          `json:"failure,omitempty"`
	Refusal *events.Refusal `json:"refusal,omitempty"`
	Notes   []string        `json:"notes,omitempty"`
}

// Copy carries the bytes of an upload or a download. Its reader and writer
// must not block once the operation's context has ended.
type Copy struct {
	// Upload gives io.EOF only if the whole copy arrived.
	Upload io.Reader
	// Sum is the hash that the upload must have. It is called after io.EOF.
	Sum      func() events.Hash
	Download io.Writer
	// Size is told a download's length before its first byte.
	Size func(int64)
}

// task is a request whose path has been made absolute.
type task struct {
	op       events.FileOp
	path     string
	scope    Scope
	maxBytes int
}

// Do carries out one operation.
func Do(ctx context.Context, request Request, stream Copy) Result {
	if err := CheckOp(request.Op); err != nil {
		return Result{Failure: err.Error()}
	}
	abs, refusal := request.Scope.Resolve(request.Dir, request.Op.Path)
	if refusal != nil {
		return Result{Refusal: refusal}
	}
	t := &task{op: request.Op, path: abs, scope: request.Scope, maxBytes: DefaultMaxBytes}
	if request.MaxBytes > 0 {
		t.maxBytes = int(min(request.MaxBytes, events.MaxOutputBytes))
	}
	result, err := t.run(ctx, stream)
	if refused, ok := errors.AsType[*RefusedError](err); ok {
		return Result{Refusal: refused.Refusal}
	}
	if err != nil {
		return Result{Failure: fmt.Sprintf("cannot %s %s: %v", t.op.Verb, show(t.path), cause(err))}
	}
	result.File.Path = t.path
	return result
}

func (t *task) run(ctx context.Context, stream Copy) (Result, error) {
	if err := ctx.Err(); err != nil {
		return Result{}, err
	}
	switch t.op.Verb {
	case events.FileRead:
		return t.read(ctx)
	case events.FileWrite:
		return t.write(ctx)
	case events.FileEdit:
		return t.edit(ctx)
	case events.FileList:
		return t.list(ctx)
	case events.FileDelete:
		return t.delete(ctx)
	case events.FileUpload:
		return t.upload(ctx, stream)
	case events.FileDownload:
		return t.download(ctx, stream)
	}
	return Result{}, syscall.EINVAL
}

// cause strips the name from an error of the os package, which would show it unquoted.
func cause(err error) error {
	if named, ok := errors.AsType[*fs.PathError](err); ok {
		return named.Err
	}
	return err
}
