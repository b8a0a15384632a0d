package shell_test

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"qalsh/events"
	"qalsh/runner/files"
	"qalsh/runner/shell"
)

const systemPath = "/usr/bin:/bin"

// chat runs lines as a worker would, with real processes, and keeps their state.
type chat struct {
	t       testing.TB
	request shell.Request
	// root is the workdir and the one folder in scope, and outside is beside it.
	root, outside string
	judge         func(shell.Step) *events.Refusal
	stdin         string

	mu      sync.Mutex
	steps   []shell.Step
	started []shell.Process
}

func newChat(t testing.TB, mode shell.Mode) *chat {
	base, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	c := &chat{t: t, root: base + "/root", outside: base + "/outside"}
	home := c.root + "/home"
	plant(t, base, map[string]string{"root/home/": "", "outside/secret": "classified\n"})
	c.request = shell.Request{
		Mode: mode, Path: systemPath, Home: home, Workdir: c.root,
		BaseEnv: []string{"PATH=" + systemPath, "HOME=" + home, "LANG=C.UTF-8", "TERM=dumb"},
		State:   events.Shell{Dir: c.root, Fresh: true},
		Scope:   files.Scope{Write: []string{c.root}, Home: home},
	}
	return c
}

// plant makes files, folders (a name ending in "/") and links (a content starting with "->").
func plant(t testing.TB, root string, tree map[string]string) {
	t.Helper()
	for name, content := range tree {
		abs := root + "/" + name
		err := os.MkdirAll(filepath.Dir(abs), 0o755)
		if target, isLink := strings.CutPrefix(content, "->"); isLink {
			err = errors.Join(err, os.Symlink(target, abs))
		} else if !strings.HasSuffix(name, "/") {
			err = errors.Join(err, os.WriteFile(abs, []byte(content), 0o644))
		}
		if err != nil {
			t.Fatal(err)
		}
	}
}

// peer finds an outside program, or skips the test.
func peer(t testing.TB, name string) string {
	t.Helper()
	found, err := exec.LookPath(name)
	if err != nil && os.Getenv("CI") != "" {
		t.Fatalf("%s is not installed", name)
	} else if err != nil {
		t.Skipf("%s is not installed", name)
	}
	return found
}

type outcome struct {
	shell.Result
	stdout, stderr string
}

func (c *chat) run(line string) outcome { return c.runUntil(c.t.Context(), line) }

func (c *chat) runUntil(ctx context.Context, line string) outcome {
	c.t.Helper()
	c.steps, c.started = nil, nil
	var groups []int
	host := shell.Host{
		Start: func(p shell.Process) (func() shell.Exit, error) {
			process, err := start(p)
			if err != nil {
				return nil, err
			}
			c.started, groups = append(c.started, p), append(groups, process.Pid)
			return func() shell.Exit {
				defer context.AfterFunc(ctx, func() { _ = syscall.Kill(-process.Pid, syscall.SIGKILL) })()
				state, _ := process.Wait()
				if status := state.Sys().(syscall.WaitStatus); status.Signaled() {
					return shell.Exit{Signal: int(status.Signal())}
				}
				return shell.Exit{Code: state.ExitCode()}
			}, nil
		},
		Judge: func(step shell.Step) *events.Refusal {
			c.mu.Lock()
			defer c.mu.Unlock()
			if c.steps = append(c.steps, step); c.judge == nil {
				return nil
			}
			return c.judge(step)
		},
	}
	stdin, feed := c.pipe()
	_, _ = feed.WriteString(c.stdin)
	feed.Close()
	defer stdin.Close()
	stdout, finishStdout := c.capture()
	stderr, finishStderr := c.capture()
	c.request.Line = line
	result := shell.Run(ctx, host, c.request, stdin, stdout, stderr)
	if c.request.Mode == shell.LoginRaw && strings.Contains(line, " & ") {
		_ = syscall.Kill(-groups[0], syscall.SIGKILL) // what it left in the background keeps the group alive
	}
	c.request.State = result.State
	return outcome{result, finishStdout(), finishStderr()}
}

func start(p shell.Process) (*os.Process, error) {
	program := p.Argv[0]
	if !strings.Contains(program, "/") {
		program = ""
		for _, dir := range filepath.SplitList(p.Path) {
			if info, err := os.Stat(dir + "/" + p.Argv[0]); err == nil && !info.IsDir() && program == "" {
				program = dir + "/" + p.Argv[0]
			}
		}
		if program == "" {
			return nil, fs.ErrNotExist
		}
	}
	return os.StartProcess(program, p.Argv, &os.ProcAttr{Dir: p.Dir, Env: p.Env, Files: p.Files, Sys: &syscall.SysProcAttr{Setpgid: true}})
}

func (c *chat) pipe() (read, write *os.File) {
	read, write, err := os.Pipe()
	if err != nil {
		c.t.Fatal(err)
	}
	return read, write
}

func (c *chat) capture() (write *os.File, finish func() string) {
	read, write := c.pipe()
	text := make(chan string)
	go func() {
		data, _ := io.ReadAll(read)
		read.Close()
		text <- string(data)
	}()
	return write, func() string {
		write.Close()
		return <-text
	}
}

// expect runs a line that must not be refused.
func (c *chat) expect(line, stdout string, code int) outcome {
	c.t.Helper()
	got := c.run(line)
	if got.Refusal != nil || got.stdout != stdout || got.Exit != (shell.Exit{Code: code}) {
		c.t.Errorf("%.200s\n got %q, %+v, refusal %v, stderr %q\nwant %q, exit %d", line, got.stdout, got.Exit, got.Refusal, got.stderr, stdout, code)
	}
	return got
}

// refuses runs a line that must be refused with a message that has the given text.
func (c *chat) refuses(line string, code events.Code, naming string) outcome {
	c.t.Helper()
	got := c.run(line)
	if got.Refusal == nil || got.Refusal.Code != code || !strings.Contains(got.Refusal.Message, naming) {
		c.t.Fatalf("%.200s\n got refusal %+v, stdout %.200q, stderr %q\nwant %s naming %q", line, got.Refusal, got.stdout, got.stderr, code, naming)
	}
	return got
}
