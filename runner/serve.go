package runner

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"qalsh/events"
	"qalsh/events/codec"
	"qalsh/runner/files"
	"qalsh/runner/proctree"
	"qalsh/runner/shell"
)

// workshop is what a worker's tasks share.
type workshop struct {
	*setup
	forest *proctree.Forest
	null   *os.File
}

// work is the worker: it serves each lane that the daemon passes, until the daemon is gone.
func work(s *setup) error {
	if err := errors.Join(forbidDumps(), keepDescriptorsFromChildren()); err != nil {
		return err
	}
	if s.Box.OtherUser {
		if err := become(&s.User); err != nil {
			return fmt.Errorf("becoming user %s: %w", s.User.Name, err)
		}
	}
	if err := s.Box.Settle(s.User.Name); err != nil {
		return err
	}
	cgroup, kill := inheritedCgroup(), killByCgroup
	if cgroup == nil {
		kill = killBySubreaper
	}
	forest, err := proctree.Adopt(cgroup)
	if err != nil {
		return err
	}
	defer forest.Clear()
	null, err := os.Open(os.DevNull)
	if err != nil {
		return err
	}
	control, err := connect(controlFD)
	if err != nil {
		return err
	}
	if _, err := control.Write([]byte(kill)); err != nil {
		return err
	}
	shop := &workshop{setup: s, forest: forest, null: null}
	for {
		conn, err := acceptLane(control)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("taking a lane: %w", err)
		}
		go shop.serve(newLane(conn))
	}
}

func become(user *User) error {
	if err := errors.Join(syscall.Setgroups(user.Groups), syscall.Setgid(user.GID), syscall.Setuid(user.UID)); err != nil {
		return err
	}
	return forbidDumps() // a change of user resets it
}

func acceptLane(control *net.UnixConn) (*net.UnixConn, error) {
	rights := make([]byte, unix.CmsgSpace(4))
	_, n, _, _, err := control.ReadMsgUnix(make([]byte, 1), rights)
	if err != nil {
		return nil, err
	}
	messages, err := unix.ParseSocketControlMessage(rights[:n])
	if err != nil || len(messages) != 1 {
		return nil, errors.Join(err, unix.EMFILE) // the kernel drops a descriptor for which there is no room
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err != nil {
		return nil, err
	}
	return connect(fds[0])
}

// attendant is the worker's end of a lane. It goes on reading while a task runs,
// so a hang-up is seen at once, even if the task's output is stuck.
type attendant struct {
	*workshop
	lane *lane
	// ctx ends when the daemon hangs up.
	ctx context.Context

	asking   sync.Mutex
	verdicts chan *events.Refusal
	// A lane carries one copy at most.
	uploaded *io.PipeReader
	sum      events.Hash
}

func (shop *workshop) serve(l *lane) {
	ctx, hungUp := context.WithCancel(context.Background())
	uploaded, upload := io.Pipe()
	a := &attendant{workshop: shop, lane: l, ctx: ctx, verdicts: make(chan *events.Refusal, 1), uploaded: uploaded}
	var running sync.WaitGroup
	for {
		kind, payload, err := l.receive()
		if err == nil {
			err = a.take(kind, payload, upload, &running)
		}
		if err != nil {
			break
		}
	}
	hungUp()
	upload.CloseWithError(context.Canceled)
	running.Wait()
	l.conn.Close()
}

func (a *attendant) take(kind frameKind, payload []byte, upload *io.PipeWriter, running *sync.WaitGroup) error {
	switch kind {
	case frameTask:
		task, err := codec.Decode[Task](payload)
		if err != nil {
			return err
		}
		running.Go(func() {
			result := a.perform(task)
			_ = sendValue(a.lane, frameResult, &result) // nobody may be left to tell
		})
	case frameVerdict:
		answer, err := codec.Decode[verdict](payload)
		if err != nil {
			return err
		}
		a.verdicts <- answer.Refusal
	case frameUpload:
		_, _ = upload.Write(payload) // the operation may have ended without it
	case frameUploadEnd:
		end, err := codec.Decode[uploadEnd](payload)
		if err != nil {
			return err
		}
		if a.sum = end.Sum; end.Failure != "" {
			upload.CloseWithError(errors.New(end.Failure))
		}
		upload.Close()
	default:
		return fmt.Errorf("unknown frame kind %d", kind)
	}
	return nil
}

func (a *attendant) perform(task *Task) Result {
	if task.File != nil {
		return a.operate(task)
	}
	r, err := a.newRun(task)
	if err != nil {
		return a.notStarted(task, err)
	}
	if task.Line != nil {
		return r.finish(r.line(task))
	}
	return r.finish(r.argv(task))
}

// notStarted is the result of a task for which the machine had no room.
func (a *attendant) notStarted(task *Task, cause error) Result {
	result := Result{Refusal: events.Refuse(events.StageRun, events.CodeBusy, "the device could not start it (%v); try again later", cause)}
	if task.Line != nil {
		result.State = &task.Line.State
	}
	return result
}

func (a *attendant) operate(task *Task) Result {
	var stream files.Copy
	if task.isCopy() {
		defer a.uploaded.Close()
		stream = files.Copy{
			Upload:   a.uploaded,
			Sum:      func() events.Hash { return a.sum },
			Download: untilDone{a.ctx, frameWriter{a.lane, frameDownload}},
			Size:     func(size int64) { _ = sendValue(a.lane, frameSize, &size) }, // the first write fails too
		}
	}
	done := files.Do(a.ctx, *task.File, stream)
	result := Result{File: &done, Ran: done.Refusal == nil}
	if done.Failure != "" {
		result.Exit.Code, result.Interrupted = 1, a.ctx.Err() != nil
	}
	return result
}

// untilDone is a writer that fails once its context has ended.
type untilDone struct {
	ctx    context.Context
	writer io.Writer
}

func (u untilDone) Write(data []byte) (int, error) {
	if err := u.ctx.Err(); err != nil {
		return 0, err
	}
	return u.writer.Write(data)
}

// ask has the daemon judge a step. Steps take turns, so the next verdict is this one's.
func (a *attendant) ask(step shell.Step) *events.Refusal {
	message := codec.Encode(&step)
	if len(message) > maxFrameBytes {
		return events.Refuse(events.StageRun, events.CodeExpansion, "a command's words take more than %d bytes", maxFrameBytes)
	}
	a.asking.Lock()
	defer a.asking.Unlock()
	if a.ctx.Err() == nil && a.lane.send(frameStep, message) == nil {
		select {
		case refusal := <-a.verdicts:
			return refusal
		case <-a.ctx.Done():
		}
	}
	return events.Refuse(events.StageRun, events.CodeInterrupted, "the line was stopped")
}
