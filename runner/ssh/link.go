package ssh

import (
	"context"
	"net"
	"sync/atomic"
	"time"

	gossh "golang.org/x/crypto/ssh"
)

const (
	// These hold where ServerAliveInterval and ServerAliveCountMax are not set.
	aliveSeconds, aliveCount = 10, 3
	// A link that has been quiet for longer is asked first, so that work is not sent into one that is dead.
	trustedQuiet = 2 * time.Second
	// answerWait is how long it may then take before it is passed over.
	answerWait = 1500 * time.Millisecond
)

// link is one SSH connection to the host, through any jumps.
type link struct {
	host   *hop
	client *gossh.Client
	route  []*gossh.Client
	dead   chan struct{}

	began    time.Time
	heard    atomic.Int64 // when, as the time since began
	question atomic.Pointer[question]

	sessions atomic.Int64
	// room is how many sessions the server allows. It shows only by a refusal.
	room atomic.Int64
}

// question is a keep-alive since which nothing has arrived.
type question struct {
	asked    time.Time
	answered chan struct{}
}

func newLink(host *hop) *link {
	l := &link{host: host, dead: make(chan struct{}), began: time.Now()}
	l.room.Store(maxSessionsPerLink)
	return l
}

// heeded is a link's stream. Any byte from the host is a sign of life.
type heeded struct {
	net.Conn
	link *link
}

func (c heeded) Read(into []byte) (int, error) {
	n, err := c.Conn.Read(into)
	if n > 0 {
		c.link.heard.Store(int64(time.Since(c.link.began)))
		if q := c.link.question.Swap(nil); q != nil {
			close(q.answered)
		}
	}
	return n, err
}

func (l *link) quiet() time.Duration { return time.Since(l.began) - time.Duration(l.heard.Load()) }

// ask sends a keep-alive, unless one is waiting for its answer.
func (l *link) ask() *question {
	for q := (&question{time.Now(), make(chan struct{})}); ; {
		if l.question.CompareAndSwap(nil, q) {
			go func() { _, _, _ = l.client.SendRequest("keepalive@openssh.com", true, nil) }() // heeded sees the answer
			return q
		}
		if earlier := l.question.Load(); earlier != nil {
			return earlier
		}
	}
}

// answers reports whether the host is heard from promptly.
func (l *link) answers(ctx context.Context) bool {
	q := l.ask()
	select {
	case <-q.answered:
		return true
	case <-time.After(time.Until(q.asked.Add(answerWait))):
	case <-l.dead:
	case <-ctx.Done():
	}
	return false
}

// usable reports whether new work may go to the link.
func (l *link) usable(ctx context.Context) bool {
	return !isClosed(l.dead) && (l.question.Load() == nil && l.quiet() < trustedQuiet || l.answers(ctx))
}

// keepAlive lasts as long as the link, and ends one that has gone silent.
func (l *link) keepAlive() {
	go func() {
		_ = l.client.Wait() // whoever was using it reports the loss
		l.close()
		close(l.dead)
	}()
	interval := time.Duration(l.host.number("serveraliveinterval", aliveSeconds)) * time.Second
	patience := interval * time.Duration(l.host.number("serveralivecountmax", aliveCount))
	for ticks := time.Tick(interval); ; {
		select {
		case <-l.dead:
			return
		case <-ticks:
			if time.Since(l.ask().asked) >= patience {
				l.close()
			}
		}
	}
}

// close starts with the first hop, whose socket is the only thing that a dead link cannot block.
func (l *link) close() {
	for _, client := range l.route {
		client.Close()
	}
}

// session is a channel that counts against the server's MaxSessions until it has ended.
type session struct {
	gossh.Channel
	link  *link
	ended chan struct{}
}

func (l *link) openSession() (*session, error) {
	channel, requests, err := l.client.OpenChannel("session", nil)
	if err != nil {
		return nil, err
	}
	s := &session{Channel: channel, link: l, ended: make(chan struct{})}
	go func() {
		gossh.DiscardRequests(requests)
		l.sessions.Add(-1)
		close(s.ended)
	}()
	return s, nil
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
