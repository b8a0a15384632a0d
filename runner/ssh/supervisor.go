package ssh

import (
	"context"
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"os"
	"path"
	"strconv"
	"strings"
	"sync"
	"time"

	gossh "golang.org/x/crypto/ssh"

	"qalsh/events"
	"qalsh/events/text"
	"qalsh/runner"
)

const (
	// sessionCommand is all that the login shell ever parses. Every shell reads it alike.
	sessionCommand = "exec /bin/sh"
	// stopWait is how long a host that still answers may take to stop a command.
	stopWait     = 10 * time.Second
	readBytes    = 32 << 10
	lostMidway   = runner.LostError("the SSH session was lost during the run")
	lostStopping = runner.LostError("the host stopped answering during the run, and did not confirm that it has stopped the command")
)

//go:embed supervisor.sh
var library string

// Account is what a login shows of the remote user.
type Account struct {
	Name string `json:"name"`
	Home string `json:"home,omitempty"`

	shell, standIn string
	uid            int
	// marks is set if processes can be followed out of their group.
	marks bool
	// own is set if it is the daemon's own user, or root, on the daemon's own machine.
	own bool
}

// Warnings say what an operator should know of the account.
func (a Account) Warnings() (warnings []string) {
	if a.own {
		warnings = append(warnings, "the host is this machine, and the account can read qalsh's own files: file tools cannot reach them, but any command that the policy admits can")
	}
	if a.shell != "" && !a.marks {
		warnings = append(warnings, "the host has no Linux /proc: a process that leaves its group cannot be stopped, async jobs are refused, and a login shell's state is not kept")
	}
	return warnings
}

// supervisor is a shell on the host that runs one script after another.
type supervisor struct {
	*session
	input     sync.Mutex // a channel's writes and its end must take turns
	mark      int64
	reusable  bool
	idleSince time.Time
	buffers   [2][readBytes]byte
}

// newMark is a number that no real limit is, and that is even, so that the next is free too.
func newMark() int64 { return 1<<30 + 2*mathrand.Int64N(1<<29-1) }

func startSupervisor(opened *session) (*supervisor, Account, error) {
	s, token := &supervisor{session: opened, mark: newMark(), idleSince: time.Now()}, rand.Text()
	started, err := s.SendRequest("exec", true, gossh.Marshal(struct{ Command string }{sessionCommand}))
	// A profile may print, and the shell reads ahead, so no script is sent until the greeting has come.
	var noise clipped
	greeting := newOutput(token, &noise, &noise)
	if started && err == nil {
		err = s.exchange(fmt.Sprintf("%sqalsh_serve %d %s\n", library, s.mark, token), greeting)
	}
	facts := strings.SplitN(string(greeting.stdout.trailer), "\n", 6)
	if err != nil || len(facts) != 6 {
		s.Close()
		return nil, Account{}, fmt.Errorf("the account cannot run /bin/sh, as with a forced command or a shell that bars logins; it said %s", text.Quote(text.Clip(noise.String(), maxShownBytes)))
	}
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // without it no host is taken for this one
	account := Account{Name: s.link.host.get("user"), marks: facts[0] == "1", standIn: facts[3], shell: facts[4], Home: path.Join("/", facts[5])}
	account.uid, _ = strconv.Atoi(facts[2]) // unknown counts as root
	account.own = facts[1]+"\n" == string(boot) && (account.uid == os.Geteuid() || account.uid == 0)
	s.reusable = account.marks
	_, err = fmt.Fprintf(s, "%sqalsh_settle %d\n", library, s.mark)
	return s, account, err
}

// clipped keeps as much of what is written to it as a path can have.
type clipped struct{ strings.Builder }

func (c *clipped) Write(data []byte) (int, error) {
	c.Builder.Write(data[:min(len(data), events.MaxPathBytes-c.Len())])
	return len(data), nil
}

// exchange sends text, and reads both streams to their trailers.
func (s *supervisor) exchange(text string, to *output) error {
	var reading sync.WaitGroup
	var stderrErr error
	reading.Go(func() { stderrErr = to.stderr.readFrom(s.Stderr(), s.buffers[1][:]) })
	s.input.Lock()
	_, _ = io.WriteString(s, text) // a session that takes nothing gives no trailer
	s.input.Unlock()
	err := to.stdout.readFrom(s, s.buffers[0][:])
	reading.Wait()
	return errors.Join(err, stderrErr)
}

// endInput has the supervisor kill all that it started, and itself.
func (s *supervisor) endInput() {
	s.input.Lock()
	defer s.input.Unlock()
	_ = s.CloseWrite() // it has been ended before, or by the loss of the link
}

func (s *supervisor) dismiss() {
	s.endInput()
	s.link.await(s.ended) // a session that is closed first still counts at the server
	s.Close()
}

// run runs one order. If ctx ends first, it stops the order's processes and reports that.
func (s *supervisor) run(ctx context.Context, o order, stdout, stderr io.Writer) (ending, error) {
	token := rand.Text()
	to := newOutput(token, stdout, stderr)
	defer to.detach()
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		err = s.exchange(o.text(token), to)
	}()
	select {
	case <-done:
		if err != nil {
			return ending{}, lostMidway
		}
		return o.ending(token, to.stdout.trailer)
	case <-ctx.Done():
	}
	s.reusable = false
	go s.endInput() // it blocks on a link that is stuck
	if !s.link.await(s.ended) || isClosed(s.link.dead) || !s.link.answers(context.Background()) {
		return ending{}, lostStopping
	}
	<-done // the last of the output
	return ending{interrupted: true}, nil
}

// await waits for something that the host should do at once, for as long as the host answers.
func (l *link) await(event <-chan struct{}) bool {
	const askEvery = 100 * time.Millisecond
	for deadline := time.Now().Add(stopWait); time.Now().Before(deadline); {
		select {
		case <-event:
			return true
		case <-time.After(askEvery):
			if !l.answers(context.Background()) {
				return isClosed(event)
			}
		}
	}
	return false
}

// command runs an order on any supervisor. started is false if it was never sent.
func (r *Runner) command(ctx context.Context, o order, stdout, stderr io.Writer) (end ending, started bool, err error) {
	s, err := r.take(ctx)
	if err != nil {
		return end, false, err
	}
	end, err = s.run(ctx, o, stdout, stderr)
	if err != nil { // the host may not notice for hours that the link is dead
		r.abandon(fmt.Sprintf("%s/lost.%d", r.account().jobsRoot(), s.mark))
	}
	// What survived could write into the next caller's output.
	if err == nil && s.reusable && len(end.left.Surviving) == 0 {
		r.give(s)
	} else {
		go s.dismiss()
	}
	return end, true, err
}
