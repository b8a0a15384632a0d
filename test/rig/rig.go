// Package rig runs the real qalsh binary for tests and the benchmark: homes,
// daemons on loopback, and agents paired with them.
package rig

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"

	"qalsh/bus/client"
	"qalsh/events/identity"
)

// Build compiles the static binary into dir. With race set it has the race
// detector instead, and exits at the first race.
func Build(dir string, race bool) (binary string, err error) {
	binary = filepath.Join(dir, "qalsh")
	build := exec.Command("go", "build", "-o", binary, "qalsh/cmd/qalsh")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if race {
		build = exec.Command("go", "build", "-race", "-o", binary, "qalsh/cmd/qalsh")
	}
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building qalsh: %w\n%s", err, output)
	}
	return binary, nil
}

// WithBinary is for a TestMain: it builds the binary, with the race detector
// if the tests have it, and removes it once tests has returned.
func WithBinary(tests func(binary string)) {
	dir, err := os.MkdirTemp("", "qalsh-test-")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	binary, err := Build(dir, Race)
	if err != nil {
		panic(err)
	}
	tests(binary)
}

// dependOnSources makes go test's cache notice a change to the binary, which a
// test does not import. The cache sees only what is read while a test runs, and Build may come before.
var dependOnSources = sync.OnceFunc(func() {
	_, file, _, _ := runtime.Caller(0)
	for _, folder := range []string{"events", "projections", "bus", "runner", "stages", "cmd"} {
		_ = filepath.WalkDir(filepath.Join(file, "../../..", folder), func(string, fs.DirEntry, error) error { return nil })
	}
})

// Home is a qalsh home, and the binary that is run in it.
type Home struct {
	Binary string
	Dir    string
	Env    []string // added to this process's
}

// Command prepares a run of qalsh in the home.
func (h Home) Command(args ...string) *exec.Cmd {
	dependOnSources()
	command := exec.Command(h.Binary, args...)
	command.Env = append(os.Environ(), "QALSH_HOME="+h.Dir, "GORACE=halt_on_error=1 atexit_sleep_ms=0")
	command.Env = append(command.Env, h.Env...)
	return command
}

// Run runs qalsh and returns its standard output. An error holds its standard error.
func (h Home) Run(args ...string) (string, error) {
	var stderr bytes.Buffer
	command := h.Command(args...)
	command.Stderr = &stderr
	stdout, err := command.Output()
	if err != nil {
		err = fmt.Errorf("qalsh %s: %w: %s", strings.Join(args, " "), err, &stderr)
	}
	return string(stdout), err
}

// Client opens the Go client as one of the home's agents.
func (h Home) Client(agent string) (*client.Client, error) {
	return client.Open(client.Options{Home: identity.Home(h.Dir), Agent: agent})
}

// Device is a device that is served on loopback.
type Device struct {
	Home
	Name       string
	Address    string
	PolicyPath string
	process
}

// process is a succession of daemons, and all that they have logged.
type process struct {
	daemon *exec.Cmd
	ready  chan string
	exited chan struct{}
	mu     sync.Mutex
	log    strings.Builder
}

// Serve creates a device with the given policy, and serves it on a free port.
func (h Home) Serve(name, policy string, initFlags ...string) (*Device, error) {
	d := &Device{Home: h, Name: name, Address: "127.0.0.1:0", PolicyPath: filepath.Join(h.Dir, "devices", name+".yaml")}
	if _, err := h.Run(append([]string{"init-device", name}, initFlags...)...); err != nil {
		return nil, err
	}
	if err := d.SetPolicy(policy); err != nil {
		return nil, err
	}
	return d, d.Start()
}

// SetPolicy replaces the device's policy file.
func (d *Device) SetPolicy(policy string) error {
	return identity.WriteFile(d.PolicyPath, []byte(policy))
}

var readyLine = regexp.MustCompile(`ready.* listen=(\S+)`)

// Start starts the daemon, on the address that it had before, and returns once it serves.
func (d *Device) Start() error {
	if err := d.Launch(); err != nil {
		return err
	}
	return d.AwaitReady()
}

// Launch starts the daemon, and does not wait for it.
func (d *Device) Launch() error {
	if d.Address == portless {
		return d.launch(d.Command("device-serve", d.Name))
	}
	return d.launch(d.Command("device-serve", d.Name, "--listen", d.Address))
}

// AwaitReady returns once the daemon that was launched serves.
func (d *Device) AwaitReady() error {
	line, err := d.awaitReady()
	if err == nil {
		d.Address = readyLine.FindStringSubmatch(line)[1]
	}
	return err
}

func (d *process) launch(daemon *exec.Cmd) error {
	stderr, err := daemon.StderrPipe()
	if err != nil {
		return err
	}
	if err := daemon.Start(); err != nil {
		return err
	}
	ready, exited := make(chan string, 1), make(chan struct{})
	d.daemon, d.ready, d.exited = daemon, ready, exited
	go func() {
		defer close(exited)
		for lines := bufio.NewScanner(stderr); lines.Scan(); {
			d.mu.Lock()
			d.log.WriteString(lines.Text() + "\n")
			d.mu.Unlock()
			if strings.Contains(lines.Text(), "msg=ready") {
				ready <- lines.Text()
			}
		}
		_ = daemon.Wait() // Stop reads its state
	}()
	return nil
}

func (d *process) awaitReady() (line string, err error) {
	select {
	case line = <-d.ready:
		return line, nil
	case <-d.exited:
		return "", fmt.Errorf("the daemon did not start:\n%s", d.Log())
	case <-time.After(readyTimeout):
		return "", fmt.Errorf("the daemon is not ready after %s:\n%s", readyTimeout, d.Log())
	}
}

// Log is what the device's daemons have written to standard error.
func (d *process) Log() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.log.String()
}

// PID is the daemon's process id.
func (d *process) PID() int { return d.daemon.Process.Pid }

// Kill ends the daemon as a crash would.
func (d *process) Kill() { d.signal(syscall.SIGKILL) }

// Stop ends the daemon in good order. It is an error if that, or anything
// before it but a Kill, made the daemon fail.
func (d *process) Stop() error {
	d.signal(syscall.SIGTERM)
	if d.daemon.ProcessState.ExitCode() > 0 {
		return fmt.Errorf("the daemon failed:\n%s", d.Log())
	}
	return nil
}

func (d *process) signal(signal syscall.Signal) {
	_ = d.daemon.Process.Signal(signal) // it may have exited
	<-d.exited
}

// Pair makes an agent in a home, which may be the device's own, and pairs it.
// inviteFlags are those of `qalsh invite`, such as --credit.
func (d *Device) Pair(home Home, agent string, inviteFlags ...string) error {
	token, err := d.Run(append([]string{"invite", d.Name, "--agent", agent}, inviteFlags...)...)
	if err != nil {
		return err
	}
	if !identity.Home(home.Dir).Has(identity.Agent, agent) {
		if _, err := client.InitAgent(identity.Home(home.Dir), agent); err != nil {
			return err
		}
	}
	caller, err := home.Client(agent)
	if err != nil {
		return err
	}
	_, err = caller.Accept(context.Background(), token, false)
	return errors.Join(err, caller.Close())
}
