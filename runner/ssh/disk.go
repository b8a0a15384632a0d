package ssh

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"
	"strings"
	"sync"

	"github.com/pkg/sftp"
	gossh "golang.org/x/crypto/ssh"

	"qalsh/events"
	"qalsh/runner"
	"qalsh/runner/files"
	"qalsh/runner/shell"
)

const lostChange = runner.LostError("the SSH connection was lost during the change")

var errOffline = errors.New("no connection to the host is open")

// disk is an SFTP session. It serves any number of operations at once.
type disk struct {
	*session
	client *sftp.Client
	files  *files.Remote
}

// isLost asks the server, since a failed request can return before its session is seen to have ended.
func (d *disk) isLost() bool {
	_, err := d.client.Getwd()
	_, answered := errors.AsType[*sftp.StatusError](err)
	return err != nil && !answered && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission)
}

func (r *Runner) openDisk(ctx context.Context) (*disk, error) {
	select {
	case r.diskTurn <- struct{}{}:
		defer func() { <-r.diskTurn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if d := r.disk; d != nil && !isClosed(d.ended) && d.link.usable(ctx) {
		return d, nil
	}
	d, err := patiently(ctx, func() (*disk, error) {
		s, err := r.open(ctx)
		if err != nil {
			return nil, err
		}
		d := &disk{session: s}
		if offered, _ := s.SendRequest("subsystem", true, gossh.Marshal(struct{ Name string }{"sftp"})); offered {
			d.client, err = sftp.NewClientPipe(s, s, sftp.UseConcurrentWrites(true))
		}
		if d.client == nil || err != nil {
			s.Close()
			return nil, errors.New("its sshd offers no working sftp subsystem, which file tools, cd and path operands need")
		}
		go func() { _, _ = io.Copy(io.Discard, s.Stderr()) }() // unread, it would use up the session's window
		d.files = files.NewRemote(d.client, r.account().uid, r.isPlain)
		return d, nil
	}, func(d *disk) { d.Close() })
	if err == nil {
		r.disk = d
	}
	return d, err
}

// isPlain reports whether ls shows a file with one name and no ACL.
func (r *Runner) isPlain(abs string) bool {
	ctx, cancel := context.WithTimeout(r.ctx, stopWait)
	defer cancel()
	var listed clipped
	_, _, _ = r.command(ctx, chore("LC_ALL=C exec ls -ldn %s", shell.Literal(abs)), &listed, nil) // what is not listed is not plain
	fields := strings.Fields(listed.String())
	return len(fields) > 2 && !strings.HasSuffix(fields[0], "+") && fields[1] == "1"
}

// operate carries out a file operation with package files' own logic.
func (r *Runner) operate(ctx context.Context, request files.Request, stream files.Copy) (runner.Result, error) {
	d, err := r.openDisk(ctx)
	if err != nil {
		return runner.Result{Refusal: unreachable(err)}, nil
	}
	request.Scope = r.guard(request.Scope)
	request.Scope.Remote = func() (*files.Remote, error) { return d.files, nil }
	var gate gated
	defer gate.close()
	var done files.Result
	var lost bool
	finished := make(chan struct{})
	go func() {
		defer close(finished)
		done = files.Do(ctx, request, gate.around(ctx, stream))
		lost = done.Failure != "" && d.isLost()
	}()
	select {
	case <-finished:
	case <-ctx.Done():
	}
	if !d.link.await(finished) || lost {
		if verb := request.Op.Verb; verb == events.FileRead || verb == events.FileList || verb == events.FileDownload {
			return runner.Result{Refusal: unreachable(errors.New("the connection was lost"))}, nil
		}
		return runner.Result{}, lostChange
	}
	return runner.Result{File: &done, Refusal: done.Refusal, Notes: done.Notes, Ran: done.Refusal == nil}, nil
}

// gated fits a copy's streams to a task that can end at any time: an upload stops
// waiting, and a download that a silent link has stranded writes no more.
type gated struct {
	mu     sync.Mutex
	closed bool
	stream files.Copy
	chunk  []byte
}

type readerFunc func([]byte) (int, error)

func (read readerFunc) Read(into []byte) (int, error) { return read(into) }

func (g *gated) around(ctx context.Context, stream files.Copy) files.Copy {
	if g.stream = stream; stream.Download != nil {
		stream.Download = g
	}
	if source := stream.Upload; source != nil {
		stream.Upload = readerFunc(func(into []byte) (int, error) {
			// A read that ctx gave up on may still finish, so it has a buffer of its own.
			chunk, err := patiently(ctx, func() ([]byte, error) {
				g.chunk = slices.Grow(g.chunk[:0], len(into))[:len(into)]
				n, err := source.Read(g.chunk)
				return g.chunk[:n], err
			}, func([]byte) {})
			return copy(into, chunk), err
		})
	}
	if stream.Size != nil {
		stream.Size = func(size int64) { g.pass(func() { g.stream.Size(size) }) }
	}
	return stream
}

func (g *gated) Write(data []byte) (n int, err error) {
	err = context.Canceled
	g.pass(func() { n, err = g.stream.Download.Write(data) })
	return n, err
}

func (g *gated) pass(do func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.closed {
		do()
	}
}

func (g *gated) close() { g.pass(func() { g.closed = true }) }

// consult asks about the host's files for a policy, if a connection is open.
func consult[T any](r *Runner, ask func(*disk) (T, error)) (none T, err error) {
	r.mu.Lock()
	links := slices.Clone(r.links)
	r.mu.Unlock()
	// A silent host must not hold up the loading of a policy, which may be the kill switch.
	if !slices.ContainsFunc(links, func(l *link) bool { return l.usable(r.ctx) }) {
		r.missed.Store(true)
		return none, errOffline
	}
	ctx, cancel := context.WithDeadline(r.ctx, links[0].host.deadline())
	defer cancel()
	d, err := r.openDisk(ctx)
	if err != nil {
		return none, err
	}
	return patiently(ctx, func() (T, error) { return ask(d) }, func(T) {})
}

// RealPath is filepath.EvalSymlinks on the host.
func (r *Runner) RealPath(abs string) (string, error) {
	return consult(r, func(d *disk) (string, error) { return d.files.RealPath(abs) })
}

// Stat is os.Stat on the host.
func (r *Runner) Stat(abs string) (fs.FileInfo, error) {
	return consult(r, func(d *disk) (fs.FileInfo, error) { return d.client.Stat(abs) })
}

// ReadDir is os.ReadDir on the host.
func (r *Runner) ReadDir(abs string) ([]fs.DirEntry, error) {
	return consult(r, func(d *disk) (entries []fs.DirEntry, err error) {
		infos, err := d.client.ReadDir(abs)
		for _, info := range infos {
			entries = append(entries, fs.FileInfoToDirEntry(info))
		}
		return entries, err
	})
}
