package client

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"qalsh/events"
)

func TestAChatKeepsItsOrderThroughQuotes(t *testing.T) {
	w := newWorld(t)
	w.set(flat(1))
	c := w.open()
	var want []string
	var last *Call
	for i := range 12 {
		want = append(want, fmt.Sprint("step ", i%2)) // some have a remembered quote, and some need one
		last = c.Start(inChat("a", want[i]))
	}
	must(last.Wait(t.Context()))
	equal(t, "order", w.history(), strings.Join(want, " | "))
}

func TestAStartedCallCanBeLeftAndPickedUp(t *testing.T) {
	w := newWorld(t)
	release := make(chan struct{})
	w.set(script{work: until(release)})
	c, ctx := w.open(), t.Context()
	slow, dropped, next := c.Start(inChat("a", "slow")), c.Start(inChat("a", "dropped")), c.Start(inChat("a", "next"))
	eventually(t, "the run", func() bool { return w.history() != "" })

	impatient, cancel := context.WithCancel(ctx)
	cancel()
	if _, err := slow.Wait(impatient); !errors.Is(err, context.Canceled) {
		t.Errorf("a wait that was given up: %v", err)
	}
	if soFar := must(slow.Progress(ctx, 100)); soFar.Status != events.Running || soFar.Stdout != "so far\n" || soFar.ID != slow.ID() {
		t.Errorf("the running call: %+v", soFar)
	}
	equal(t, "a queued call", must(next.Progress(ctx, 100)).Status, events.Pending)
	equal(t, "as a job", must(c.JobOutput(ctx, "", next.ID(), OutputOptions{}, nil)).Status, events.Pending)
	equal(t, "cancelled in the queue", must(c.CancelJob(ctx, "", dropped.ID())).Status, events.Cancelled)
	equal(t, "and asked about later", must(c.WaitJob(ctx, "", dropped.ID())).Status, events.Cancelled)

	other := c.Start(inChat("b", "other"))
	eventually(t, "another chat", func() bool { return w.history() == "slow | other" })
	close(release)
	equal(t, "picked up", must(c.WaitJob(ctx, "", next.ID())).Stdout, "next\n")
	equal(t, "picked up after its end", must(c.WaitJob(ctx, "", slow.ID())).Stdout, "slow\n")
	must(other.Wait(ctx))
	equal(t, "ran", w.history(), "slow | other | next")
}

func TestWaitJobReconnectsAndLeaves(t *testing.T) {
	w := newWorld(t)
	link, release := w.behindProxy(), make(chan struct{})
	waiters := make(chan *peer, 8)
	w.set(script{work: until(release), intercept: func(p *peer, call *events.Call) bool {
		if call.Job != nil {
			waiters <- p
		}
		return false
	}})
	c := w.open()
	r := argv("build")
	r.Action.Async = true
	id := do(t, c, r, events.Running).ID
	_, err := c.FetchReceipt(t.Context(), "", id)
	wantError(t, err, nil, "has not ended")
	equal(t, "it left", (<-(<-waiters).followUps).Leave, true)

	go func() { <-waiters; link.cut(); <-waiters; close(release) }()
	equal(t, "output", must(c.WaitJob(t.Context(), "", id)).Stdout, "build\n")
	equal(t, "fetched", must(c.FetchReceipt(t.Context(), "", id)).Result.ID, id)
	_, err = c.WaitJob(t.Context(), "", "unknown")
	wantError(t, err, ErrNotFound, "")
}

// paging serves a log in paced pages of three bytes. It hangs up once, at hangUpAt.
func paging(log string, hangUpAt int64) script {
	return script{intercept: func(p *peer, call *events.Call) bool {
		size, at := int64(len(log)), call.Job.Offset
		if at < 0 {
			at = max(at+size, 0)
		}
		for ; at < size; at += 3 {
			if at == hangUpAt && at != call.Job.Offset {
				p.conversation.Close()
				return true
			}
			end := min(at+3, size)
			p.reply(call, events.Reply{Page: &events.Page{Text: log[at:end], Next: end}, More: true, Paced: true})
			<-p.followUps
		}
		p.reply(call, events.Reply{Job: &events.Job{ID: call.Job.ID, Status: events.Exited}})
		return true
	}}
}

func readLog(t *testing.T, c *Client, offset int64) (log string, redacted bool) {
	t.Helper()
	job, err := c.JobOutput(t.Context(), "", "j", OutputOptions{Offset: offset, Follow: true}, func(page Page) error {
		log, redacted = log+page.Text, redacted || page.Redacted
		return nil
	})
	check(t, err)
	equal(t, "status", job.Status, events.Exited)
	return log, redacted
}

func TestJobOutputGoesOnWhereItWasCut(t *testing.T) {
	w := newWorld(t)
	w.set(paging("one\ntwo\nthree\n", 6))
	log, _ := readLog(t, w.open(), 0)
	equal(t, "log", log, "one\ntwo\nthree\n")
}

func TestNoOffsetCutsASecretFromItsPattern(t *testing.T) {
	w := newWorld(t)
	w.settings(`middleware: [{redact: "key=*"}]`)
	const log = "one\nkey=ZZZZ\ntwo\nkey=ZZ"
	w.set(paging(log, -1))
	c := w.open()
	for offset := -int64(len(log)) - 2; offset <= int64(len(log)); offset++ {
		if got, _ := readLog(t, c, offset); strings.Contains(got, "Z") {
			t.Errorf("from %d: %q", offset, got)
		}
	}
	for offset, want := range map[int64]string{0: "one\n[REDACTED]\ntwo\n[REDACTED]", -99: "one\n[REDACTED]\ntwo\n[REDACTED]", 13: "two\n[REDACTED]"} {
		if got, redacted := readLog(t, c, offset); got != want || !redacted {
			t.Errorf("from %d: %q, redacted %v", offset, got, redacted)
		}
	}
}
