// Package direct tests devices that are reached over SSH, on a real OpenSSH
// server, and holds them and local devices to one suite of behaviour.
package direct

import (
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"qalsh/bus/client"
	"qalsh/events"
	"qalsh/events/identity"
	"qalsh/stages/chats"
	"qalsh/test/rig"
)

var binary string

func TestMain(m *testing.M) {
	rig.Main()
	rig.WithBinary(func(built string) {
		binary = built
		// Nothing of the user's own is read or offered.
		os.Setenv("HOME", filepath.Dir(binary))
		os.Unsetenv("SSH_AUTH_SOCK")
		m.Run()
	})
}

const (
	deviceName = "box"
	checked    = "sandbox: off\nshell: checked\nallow_commands: ['*']\nallow_env: [V, PATH]\n"
	login      = "sandbox: off\nshell: login\nallow_commands: ['*']\n"
	judged     = "sandbox: off\nshell: login\nallow_commands: ['printenv *', 'echo *', 'cat', 'nosuch']\nallow_env: [V]\n"
)

// need finds a program. Without it the test is skipped, except in CI.
func need(t *testing.T, program string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if program == "sshd" {
		path, err = rig.SSHDPath()
	}
	if err != nil && os.Getenv("CI") != "" {
		t.Fatalf("%s is not installed", program)
	} else if err != nil {
		t.Skipf("%s is not installed", program)
	}
	return path
}

// world is a home with a device and an agent, and perhaps the sshd behind the device.
type world struct {
	*testing.T
	home   rig.Home
	work   string
	sshd   *rig.SSHD
	device *rig.Device
	agent  *client.Client
}

func newWorld(t *testing.T) *world {
	t.Parallel()
	return &world{T: t, work: t.TempDir(), home: rig.Home{Binary: binary, Dir: t.TempDir()}}
}

func (w *world) newSSHD(options rig.SSHDOptions) *rig.SSHD {
	w.Helper()
	need(w.T, "sshd")
	need(w.T, "ssh")
	server, err := rig.NewSSHD(w.TempDir(), options)
	w.check(err)
	w.Cleanup(func() { w.check(server.Stop()) })
	return server
}

func (w *world) startSSHD(options rig.SSHDOptions) *rig.SSHD {
	w.Helper()
	w.sshd = w.newSSHD(options)
	w.check(w.sshd.Start())
	return w.sshd
}

func (w *world) serve(policy string, initFlags ...string) {
	w.Helper()
	var err error
	w.device, err = w.home.Serve(deviceName, w.rooted(policy), initFlags...)
	w.check(err)
	w.pair()
}

// serveExisting serves a device that the test has made.
func (w *world) serveExisting() {
	w.Helper()
	w.device = &rig.Device{Home: w.home, Name: deviceName, Address: "127.0.0.1:0", PolicyPath: filepath.Join(w.home.Dir, "devices", deviceName+".yaml")}
	w.setPolicy(login)
	w.check(w.device.Start())
	w.pair()
}

func (w *world) pair() {
	w.Helper()
	w.Cleanup(func() {
		w.check(w.device.Stop())
		w.operate("audit", "--verify")
		secret, err := identity.Home(w.home.Dir).Load(identity.Device, deviceName)
		w.check(err)
		w.check(os.RemoveAll(chats.Open(secret).Dir()))
	})
	w.check(w.device.Pair(w.home, "agent", "--credit", "900"))
	var err error
	w.agent, err = w.home.Client("agent")
	w.check(err)
	w.Cleanup(func() { w.agent.Close() })
}

func (w *world) rooted(policy string) string {
	if !strings.Contains(policy, "files:") {
		policy += fmt.Sprintf("files: {write: [%q]}\n", w.work)
	}
	return fmt.Sprintf("workdir: %q\ncost_cents: 1\n%s", w.work, policy)
}

func (w *world) setPolicy(policy string) { w.check(w.device.SetPolicy(w.rooted(policy))) }

func (w *world) check(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) operate(args ...string) string {
	w.Helper()
	output, err := w.home.Run(args...)
	w.check(err)
	return output
}

func argv(words ...string) events.Action  { return events.Action{Argv: words} }
func line(text string) events.Action      { return events.Action{Line: text} }
func chat(text string) events.Action      { return events.Action{Line: text, Chat: "a"} }
func job(text string) events.Action       { return events.Action{Line: text, Async: true} }
func file(op events.FileOp) events.Action { return events.Action{File: &op} }

func (w *world) do(action events.Action) *events.Result {
	w.Helper()
	result, err := w.agent.Do(w.Context(), client.Request{Action: action})
	w.check(err)
	return result
}

func (w *world) wait(id string) *events.Result {
	w.Helper()
	result, err := w.agent.WaitJob(w.Context(), deviceName, id)
	w.check(err)
	return result
}

// want checks a result's status, qalsh's exit status for it, and its output.
func (w *world) want(result *events.Result, status events.Status, exit int, stdout string) *events.Result {
	w.Helper()
	if result.Status != status || result.ExitStatus() != exit || result.Stdout != stdout {
		w.Errorf("got %s %d with %.300q (stderr %.300q, %v, notes %q), want %s %d with %.300q",
			result.Status, result.ExitStatus(), result.Stdout, result.Stderr, result.Refusal, result.Notes, status, exit, stdout)
	}
	return result
}

func (w *world) prints(action events.Action, stdout string) *events.Result {
	w.Helper()
	return w.want(w.do(action), events.Exited, 0, stdout)
}

func (w *world) refuses(action events.Action, code events.Code) *events.Refusal {
	w.Helper()
	result := w.do(action)
	if result.Status != events.Refused || result.Refusal.Code != code || result.Cost != 0 {
		w.Fatalf("%s: got %s (%v, %q) at %d cents, want %s for nothing", &action, result.Status, result.Refusal, result.Stderr, result.Cost, code)
	}
	return result.Refusal
}

func (w *world) holds(text, part string) {
	w.Helper()
	if !strings.Contains(text, part) {
		w.Errorf("%q is missing from %q", part, text)
	}
}

func (w *world) path(name string) string { return filepath.Join(w.work, name) }

func (w *world) read(name string) string {
	content, _ := os.ReadFile(w.path(name))
	return string(content)
}

func (w *world) write(path, content string) string {
	w.Helper()
	w.check(os.MkdirAll(filepath.Dir(path), 0o700))
	w.check(os.WriteFile(path, []byte(content), 0o600))
	return path
}

func (w *world) eventually(what string, holds func() bool) {
	w.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			w.Fatalf("waited in vain until %s", what)
		}
	}
}

func (w *world) awaitFile(name string) {
	w.Helper()
	w.eventually(name+" is written", func() bool { return w.read(name) != "" })
}

// awaitGone waits for the end of each process whose id is in a file.
func (w *world) awaitGone(name string) {
	w.Helper()
	w.awaitFile(name)
	for pid := range strings.FieldsSeq(w.read(name)) {
		w.eventually("process "+pid+" is gone", func() bool {
			stat, err := os.ReadFile("/proc/" + pid + "/stat")
			return err != nil || strings.Contains(string(stat), ") Z ")
		})
	}
}

// wantNowhere fails if a secret is in the home or the daemon's log.
func (w *world) wantNowhere(secret string) {
	w.Helper()
	if w.device != nil && strings.Contains(w.device.Log(), secret) {
		w.Errorf("the daemon logged %q", secret)
	}
	w.check(filepath.WalkDir(w.home.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if content, _ := os.ReadFile(path); strings.Contains(string(content), secret) {
				w.Errorf("%s holds %q in the clear", path, secret)
			}
		}
		return nil
	}))
}

// relay stands between the daemon and the sshd, and can cut, stall or bar the way.
type relay struct {
	stalled, barred atomic.Bool
	accepted        atomic.Int64
	mu              sync.Mutex
	open            []net.Conn
}

// serveThroughRelay serves a direct host by way of a relay.
func (w *world) serveThroughRelay(options rig.SSHDOptions) *relay {
	server, r := w.startSSHD(options), new(relay)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	w.check(err)
	w.Cleanup(func() { listener.Close(); r.cut() })
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			far, err := net.Dial("tcp", server.Address)
			if err != nil {
				near.Close()
				continue
			}
			r.accepted.Add(1)
			r.mu.Lock()
			r.open = append(r.open, near, far)
			r.mu.Unlock()
			go r.forward(near, far)
			go r.forward(far, near)
		}
	}()
	w.serve(login, "--ssh", rig.SSHUser+"@"+listener.Addr().String(), "--ssh-key", server.Path("key"), "--host-key", fingerprint(server.HostKey))
	return r
}

func (r *relay) forward(to, from net.Conn) {
	defer to.Close()
	for buffer := make([]byte, 32<<10); !r.barred.Load(); {
		n, err := from.Read(buffer)
		for r.stalled.Load() {
			time.Sleep(10 * time.Millisecond)
		}
		if _, writeErr := to.Write(buffer[:n]); err != nil || writeErr != nil {
			return
		}
	}
}

func (r *relay) cut() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, conn := range r.open {
		conn.Close()
	}
}
