// Package peers starts the independent programs that anchors are tested against, on loopback.
//
// anvil comes from `npm ci --ignore-scripts` in this folder. litewitness, witnessctl
// and ssh-agent are found on PATH. Without one a test skips, or fails if CI is set.
package peers

import (
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

const (
	patience = 30 * time.Second
	pause    = 10 * time.Millisecond
)

func find(t testing.TB, program, install string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err == nil {
		return path
	}
	if os.Getenv("CI") != "" {
		t.Fatalf("%s is missing: %s", program, install)
	}
	t.Skipf("%s is missing: %s", program, install)
	return ""
}

// Eventually waits until holds does.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(pause) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %s for %s", patience, what)
		}
	}
}

// process is a peer, which ends with the test at the latest.
type process struct {
	command *exec.Cmd
	exited  chan struct{}

	mu     sync.Mutex
	output strings.Builder
}

func start(t testing.TB, program string, args ...string) *process {
	t.Helper()
	p := &process{command: exec.Command(program, args...), exited: make(chan struct{})}
	p.command.Stdout, p.command.Stderr = p, p
	p.command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := p.command.Start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		_ = p.command.Wait() // it is killed
		close(p.exited)
	}()
	t.Cleanup(p.kill)
	return p
}

func (p *process) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.Write(data)
}

func (p *process) kill() {
	_ = p.command.Process.Kill() // it may have exited
	<-p.exited
}

// word waits for the process to print a line with prefix in it, and returns the word after that.
func (p *process) word(t testing.TB, prefix string) (word string) {
	t.Helper()
	Eventually(t, p.command.Path+" to print "+prefix, func() bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		_, rest, _ := strings.Cut(p.output.String(), prefix)
		line, _, whole := strings.Cut(rest, "\n")
		word, _, _ = strings.Cut(line, " ")
		select {
		case <-p.exited:
			t.Fatalf("%s exited:\n%s", p.command.Path, &p.output)
		default:
		}
		return whole
	})
	return strings.Trim(word, `"`)
}

func awaitListener(t testing.TB, network, address string) {
	t.Helper()
	Eventually(t, address+" to listen", func() bool {
		conn, err := net.Dial(network, address)
		return err == nil && conn.Close() == nil
	})
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
