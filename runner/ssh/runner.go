// Package ssh runs a device's tasks on another host, through an ordinary sshd,
// with nothing installed there. Like package runner it knows no policy.
//
//	Runner         pools links, and the sessions on them
//	├ supervisor   a /bin/sh on the host that runs one script after another
//	│ └ job        a script that leaves the session, and is followed through files
//	└ disk         the SFTP session that package files works through
//
// Read task.go, supervisor.go and supervisor.sh for a command, and dial.go for a login.
package ssh

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"qalsh/events"
	"qalsh/runner"
	"qalsh/runner/sandbox"
)

// Config is what a Runner is made of.
type Config struct {
	Access
	// Account is as it was last seen. It serves until the first login.
	Account Account
	// Moved, if set, is told when a login shows another name or home than that. It must not use the Runner.
	Moved func(Account)
	// Device tells this device's jobs on the host from others'. It holds only letters, digits and dashes.
	Device string
	Log    *slog.Logger
}

// Runner runs tasks on one host. It is safe for concurrent use.
type Runner struct {
	Config
	ctx    context.Context
	stop   context.CancelFunc
	boot   string
	logins atomic.Int64
	missed atomic.Bool // a policy asked about the host while it was away

	mu        sync.Mutex // also guards Account
	links     []*link
	idle      []*supervisor
	login     *login
	dials     int
	refusedAt time.Time // when a login was last refused
	complaint string    // the last that was logged
	abandoned []string  // the folders of jobs and commands that are yet to be stopped

	diskTurn chan struct{}
	disk     *disk
}

// New returns a Runner. It logs in only when it is started or used.
func New(config Config) *Runner {
	r := &Runner{Config: config, boot: rand.Text(), diskTurn: make(chan struct{}, 1)}
	r.ctx, r.stop = context.WithCancel(context.Background())
	return r
}

// Start keeps a connection open until Close. Only the device's one daemon may call it, since it stops any other's jobs.
func (r *Runner) Start() { go r.stayConnected() }

// Close ends every connection, at which the host stops what runs on it.
func (r *Runner) Close() {
	r.stop()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, l := range r.links {
		l.close()
	}
}

// Reach makes sure that a connection is open and answers.
func (r *Runner) Reach(ctx context.Context) *events.Refusal {
	if _, err := r.findLink(ctx, func(*link) bool { return true }); err != nil {
		return unreachable(err)
	}
	if r.missed.Swap(false) {
		r.logins.Add(1)
	}
	return nil
}

func unreachable(err error) *events.Refusal {
	return events.Refuse(events.StageRun, events.CodeUnreachable, "the device cannot use its SSH host, so this did not run: %v", err)
}

// Prepare names what holds over SSH and what does not. It does not wait for the host.
func (r *Runner) Prepare(confinement runner.Confinement) ([]string, error) {
	account := r.account()
	if confinement.Sandbox == sandbox.Strict || cmp.Or(confinement.RunAs, account.Name) != account.Name {
		return nil, errors.New("neither a strict sandbox nor another run_as can be enforced over SSH")
	}
	hidden, kill := "hidden=other-account", "kill=process-group"
	if account.own {
		hidden = "hidden=none"
	}
	if account.marks {
		kill = "kill=process-mark"
	}
	return []string{"runner=ssh", "run_as=" + account.Name, "sandbox=off", hidden, kill, "not_enforced=sandbox,network,link-races,file-locks"}, nil
}

func (r *Runner) account() Account {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.Account
}

// User is the account, for a policy. Its UID is this process's only if it can do all that this process can.
func (r *Runner) User() runner.User {
	account := r.account()
	user := runner.User{Name: account.Name, Home: cmp.Or(account.Home, "/home/"+account.Name), UID: -1}
	if account.own {
		user.UID = os.Geteuid()
	}
	return user
}

// Logins counts the times that the host has come within reach.
func (r *Runner) Logins() int64 { return r.logins.Load() }
