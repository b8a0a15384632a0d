package client

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"qalsh/events/receipt"
)

// pluginExitWait is how long a plugin has to exit once its input has ended.
const pluginExitWait = 500 * time.Millisecond

// plugin is a program that speaks JSON lines. It is started by its first
// question, kept running, and started again after it has failed.
type plugin struct {
	argv []string
	dir  string

	mu      sync.Mutex
	running *process
	closed  bool
}

// process is one run of a plugin.
type process struct {
	command       *exec.Cmd
	input, output *os.File
	writing       gate
	stopped       chan struct{} // closed once err is set

	mu      sync.Mutex
	last    uint64
	waiting map[uint64]chan *ruling
	err     error
}

func (p *plugin) ask(ctx context.Context, q *question) (*ruling, error) {
	process, err := p.process()
	if err != nil {
		return nil, err
	}
	r, err := process.ask(ctx, q)
	if errors.Is(err, errHung) {
		process.stop(errors.New("it was stopped for not answering another call in time"))
	}
	return r, err
}

func (p *plugin) process() (*process, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return nil, ErrClosed
	}
	if p.running == nil || p.running.failure() != nil {
		started, err := startProcess(p.argv, p.dir)
		if err != nil {
			return nil, fmt.Errorf("it did not start: %w", err)
		}
		p.running = started
	}
	return p.running, nil
}

func (p *plugin) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed = true; p.running != nil {
		p.running.input.Close()
		select {
		case <-p.running.stopped:
		case <-time.After(pluginExitWait):
		}
		p.running.stop(ErrClosed)
	}
}

func startProcess(argv []string, dir string) (*process, error) {
	stdin, input, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer stdin.Close()
	output, stdout, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, input.Close())
	}
	defer stdout.Close()
	command := exec.Command(argv[0], argv[1:]...)
	command.Dir, command.Stdin, command.Stdout, command.Stderr = dir, stdin, stdout, os.Stderr
	// In its own group, it outlives a Ctrl-C to see the cancelled result, and its children can be stopped with it.
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := command.Start(); err != nil {
		return nil, errors.Join(err, input.Close(), output.Close())
	}
	p := &process{command: command, input: input, output: output, writing: make(gate, 1), stopped: make(chan struct{}), waiting: map[uint64]chan *ruling{}}
	go func() { p.stop(p.read()) }()
	return p, nil
}

func (p *process) ask(ctx context.Context, q *question) (*ruling, error) {
	answer := make(chan *ruling, 1)
	p.mu.Lock()
	p.last++
	q.Seq, p.waiting[p.last] = p.last, answer
	p.mu.Unlock()
	defer p.claim(q.Seq)

	if err := p.write(ctx, q); err != nil {
		return nil, err
	}
	select {
	case r := <-answer:
		return r, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case <-p.stopped:
		if len(answer) > 0 {
			return <-answer, nil
		}
		return nil, p.failure()
	}
}

func (p *process) write(ctx context.Context, q *question) error {
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(q); err != nil {
		return err
	}
	if p.writing.enter(ctx) != nil {
		return context.Cause(ctx)
	}
	defer p.writing.leave()
	deadline, _ := ctx.Deadline()
	err := p.input.SetWriteDeadline(deadline)
	if err == nil {
		_, err = p.input.Write(line.Bytes())
	}
	if err != nil {
		p.stop(errors.New("it exited, or does not read its input"))
		return p.failure()
	}
	return nil
}

// read hands answers to their questions, and returns why it could not go on.
func (p *process) read() error {
	lines := bufio.NewScanner(p.output)
	lines.Buffer(nil, receipt.MaxFileBytes)
	for lines.Scan() {
		var r ruling
		decoder := json.NewDecoder(bytes.NewReader(lines.Bytes()))
		decoder.DisallowUnknownFields()
		// The line is not quoted, since it may hold what was to be redacted.
		if decoder.Decode(&r) != nil || len(bytes.TrimSpace(lines.Bytes()[decoder.InputOffset():])) > 0 {
			return errors.New("it printed a line that is not one JSON object with the fields of an answer")
		}
		answer, asked := p.claim(r.Seq)
		if !asked {
			return errors.New("its answer does not repeat the seq of a question")
		}
		if answer != nil { // else the caller gave up
			answer <- &r
		}
	}
	if err := lines.Err(); err != nil {
		return fmt.Errorf("its output cannot be read: %w", err)
	}
	return errors.New("it exited without answering")
}

func (p *process) claim(seq uint64) (answer chan *ruling, asked bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	answer = p.waiting[seq]
	delete(p.waiting, seq)
	return answer, seq > 0 && seq <= p.last
}

func (p *process) failure() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.err
}

// stop fails every open question, and ends the process and its children.
func (p *process) stop(why error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.err != nil {
		return
	}
	p.err = why
	// The group's id cannot have been reused, since its leader has not been waited for.
	_ = syscall.Kill(-p.command.Process.Pid, syscall.SIGKILL)
	p.input.Close()
	p.output.Close()
	close(p.stopped)
	go func() { _ = p.command.Wait() }()
}
