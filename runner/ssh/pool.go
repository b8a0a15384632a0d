package ssh

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	gossh "golang.org/x/crypto/ssh"
)

const (
	maxLinks           = 64
	maxSessionsPerLink = 64
	// maxIdle bounds the supervisors that wait for work, and maxIdleTime how long all but one do.
	maxIdle     = 16
	maxIdleTime = time.Minute
	// The pause before logging in again with no request waiting doubles between these.
	minRedial, maxRedial = time.Second, time.Minute
	upkeepEvery          = 5 * time.Second
	// maxRefusals is how often one attempt may be refused a session.
	maxRefusals = 2 * maxSessionsPerLink
	// sessionLag is how long a server may go on counting a session that has ended.
	sessionLag = 10 * time.Millisecond
)

var errClosed = errors.New("the daemon is stopping")

// login is a dial that any number of requests wait for. There is one at a time, for the sake of MaxStartups.
type login struct {
	done chan struct{}
	err  error
}

// findLink returns a usable link that want accepts, and logs in again if there is none.
func (r *Runner) findLink(ctx context.Context, want func(*link) bool) (*link, error) {
	for ctx.Err() == nil {
		r.mu.Lock()
		r.links = slices.DeleteFunc(r.links, func(l *link) bool { return isClosed(l.dead) })
		links, dials := slices.Clone(r.links), r.dials
		r.mu.Unlock()
		for _, l := range links {
			if l.usable(ctx) && want(l) {
				return l, nil
			}
		}
		if len(links) >= maxLinks {
			return nil, fmt.Errorf("all %d connections to it are full or silent", maxLinks)
		}
		if attempt := r.logInAfter(dials); attempt != nil {
			select {
			case <-attempt.done:
				if attempt.err != nil {
					return nil, attempt.err
				}
			case <-ctx.Done():
			}
		}
	}
	return nil, errors.New("it did not answer in time")
}

// logInAfter returns a login that is under way, or nil if one has added a link since dials was read.
func (r *Runner) logInAfter(dials int) *login {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.login == nil && r.dials == dials {
		r.login = &login{done: make(chan struct{})}
		go r.logIn(r.login)
	}
	return r.login
}

func (r *Runner) logIn(attempt *login) {
	sleep(r.ctx, time.Until(r.refusedAt.Add(minRedial))) // callers cannot hurry failed logins
	d := dialling{Access: r.Access}
	l, err := d.dial(r.ctx)
	var first *supervisor
	var account Account
	if err == nil {
		// The account is known before any request is judged or run.
		impatience := time.AfterFunc(time.Until(l.host.deadline()), l.close)
		l.sessions.Add(1)
		var s *session
		if s, err = l.openSession(); err == nil {
			first, account, err = startSupervisor(s)
		}
		if impatience.Stop(); err != nil {
			l.close()
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	defer close(attempt.done)
	if err == nil && r.ctx.Err() != nil {
		l.close()
		err = errClosed
	}
	if r.login, attempt.err = nil, err; err != nil {
		if err.Error() != r.complaint && r.ctx.Err() == nil {
			r.Log.Warn("cannot log in to the host", "error", err)
		}
		if _, refused := errors.AsType[*LoginError](err); refused {
			r.refusedAt = time.Now()
		}
		r.complaint = err.Error()
		return
	}
	if !slices.ContainsFunc(r.links, func(l *link) bool { return !isClosed(l.dead) && l.question.Load() == nil }) {
		r.Log.Info("logged in", "host", l.host.String())
		for _, warning := range append(d.warnings, account.Warnings()...) {
			r.Log.Warn(warning)
		}
		defer r.logins.Add(1)
	}
	if r.Moved != nil && (account.Name != r.Account.Name || account.Home != r.Account.Home) {
		r.Moved(account)
	}
	r.dials++
	r.links, r.idle, r.Account, r.complaint = append(r.links, l), append(r.idle, first), account, ""
}

// open starts a session on a link that has room for one.
func (r *Runner) open(ctx context.Context) (*session, error) {
	for refusals := 0; ; refusals++ {
		l, err := r.findLink(ctx, func(l *link) bool { return l.reserve() || r.makeRoom(l) && l.reserve() })
		if err != nil {
			return nil, err
		}
		s, err := l.openReserved()
		if err == nil || refusals == maxRefusals {
			return s, err
		}
	}
}

// makeRoom ends an idle supervisor's session, if the link has one.
func (r *Runner) makeRoom(l *link) bool {
	s := r.idleOn(l)
	if s == nil {
		return false
	}
	go s.dismiss()
	return l.await(s.ended)
}

func (l *link) reserve() bool {
	if l.sessions.Add(1) <= l.room.Load() {
		return true
	}
	l.sessions.Add(-1)
	return false
}

func (l *link) openReserved() (*session, error) {
	s, err := l.openSession()
	if err != nil {
		held := l.sessions.Add(-1)
		if _, refused := errors.AsType[*gossh.OpenChannelError](err); refused {
			l.room.Store(max(1, min(held, l.room.Load())))
		}
		time.Sleep(sessionLag)
	}
	return s, err
}

// take returns a supervisor that waits for work. After an error nothing was sent.
func (r *Runner) take(ctx context.Context) (*supervisor, error) {
	for range maxRefusals {
		var s *supervisor
		// A new link comes with a supervisor, which may have taken its only session.
		l, err := r.findLink(ctx, func(l *link) bool { s = r.idleOn(l); return s != nil || l.reserve() })
		if s != nil || err != nil {
			return s, err
		}
		s, err = patiently(ctx, func() (*supervisor, error) {
			opened, err := l.openReserved()
			if err != nil {
				return nil, nil
			}
			s, _, err := startSupervisor(opened)
			return s, err
		}, r.give)
		if s != nil || err != nil && !isClosed(l.dead) {
			return s, err
		}
	}
	return nil, errors.New("it refuses to open a session")
}

func (r *Runner) idleOn(l *link) *supervisor {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.idle = slices.DeleteFunc(r.idle, func(s *supervisor) bool { return isClosed(s.ended) })
	for i, s := range slices.Backward(r.idle) {
		if s.link == l {
			r.idle = slices.Delete(r.idle, i, i+1)
			return s
		}
	}
	return nil
}

// give takes back a supervisor that is fit for more work.
func (r *Runner) give(s *supervisor) {
	if s == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.idle) >= maxIdle {
		go s.dismiss()
		return
	}
	s.idleSince, r.idle = time.Now(), append(r.idle, s)
}

// trim lets go of what has not been needed for a while, apart from one link and one supervisor.
func (r *Runner) trim() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for len(r.idle) > 1 && time.Since(r.idle[0].idleSince) > maxIdleTime {
		go r.idle[0].dismiss()
		r.idle = r.idle[1:]
	}
	for _, l := range r.links[min(1, len(r.links)):] {
		if l.sessions.CompareAndSwap(0, maxSessionsPerLink) {
			l.close()
		}
	}
}

// stayConnected logs in ahead of requests. It repeats only what the network
// made fail, since failed logins can get an address banned.
func (r *Runner) stayConnected() {
	trims := time.Tick(upkeepEvery)
	for pause := minRedial; r.ctx.Err() == nil; {
		var lost <-chan struct{}
		var again <-chan time.Time
		l, err := r.findLink(r.ctx, func(*link) bool { return true })
		if _, passing := errors.AsType[networkError](err); passing {
			again, pause = time.After(pause), min(2*pause, maxRedial)
		} else if err == nil {
			lost, pause = l.dead, minRedial
			r.reapJobs()
		}
		for waiting := true; waiting; {
			select {
			case <-trims:
				r.trim()
				waiting = r.anyLink() == nil || err == nil && !r.hasAbandoned()
			case <-lost:
				lost, again = nil, time.After(minRedial)
			case <-again:
				waiting = false
			case <-r.ctx.Done():
				return
			}
		}
	}
}

// anyLink returns a link that is open, or nil.
func (r *Runner) anyLink() *link {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, l := range r.links {
		if !isClosed(l.dead) {
			return l
		}
	}
	return nil
}

// patiently lets ctx end a wait that a silent link would prolong. A value that comes too late goes to late.
func patiently[T any](ctx context.Context, do func() (T, error), late func(T)) (value T, err error) {
	type outcome struct {
		value T
		err   error
	}
	done := make(chan outcome)
	go func() {
		value, err := do()
		select {
		case done <- outcome{value, err}:
		case <-ctx.Done():
			if err == nil {
				late(value)
			}
		}
	}()
	select {
	case o := <-done:
		return o.value, o.err
	case <-ctx.Done():
		return value, errors.New("it did not answer in time")
	}
}
