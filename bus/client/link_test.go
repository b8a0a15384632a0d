package client

import (
	"context"
	"errors"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"qalsh/events"
	"qalsh/events/identity"
)

func wantFailure(t *testing.T, err, kind error, mayHaveRun bool) {
	t.Helper()
	failure, ok := errors.AsType[*Error](err)
	if !ok || failure.MayHaveRun != mayHaveRun {
		t.Fatalf("got %v; want an *Error with MayHaveRun %v", err, mayHaveRun)
	}
	if mayHaveRun {
		wantError(t, err, kind, failure.ID)
	} else {
		wantError(t, err, kind, "nothing ran")
	}
}

func TestADeviceThatIsDownRevokedOrSwapped(t *testing.T) {
	w := newWorld(t)
	w.admit(identity.FromSeed(workerKey).LoginKey(), false)
	_, err := w.open().Do(t.Context(), argv("true"))
	wantFailure(t, err, ErrNotAdmitted, false)
	wantError(t, err, nil, "revoked")

	w.stop()
	start := time.Now()
	_, err = w.open().Do(t.Context(), argv("true"))
	wantFailure(t, err, ErrUnreachable, false)
	if took := time.Since(start); took > reconnectWindow/2 {
		t.Errorf("it took %s", took)
	}

	w.pinAt(newScripted(t).server.Addr())
	_, err = w.open().Do(t.Context(), argv("true"))
	wantFailure(t, err, ErrKeyChanged, false)
}

func TestACutLinkLosesNoResult(t *testing.T) {
	w := newWorld(t)
	link, release := w.behindProxy(), make(chan struct{})
	w.set(script{price: flat(5).price, work: until(release)})
	call := w.open().Start(argv("deploy"))
	eventually(t, "the run", func() bool { return w.history() != "" })
	link.cut()
	eventually(t, "the retry", func() bool { return len(w.received(hasVoucher)) == 2 })
	close(release)
	equal(t, "output", must(call.Wait(t.Context())).Stdout, "deploy\n")
	equal(t, "ran", w.history(), "deploy")
	sent := w.received(hasVoucher)
	equal(t, "the bytes of the retry", events.HashOf(sent[1].Submit), events.HashOf(sent[0].Submit))
}

func TestAnAnswersProofOutwaitsARestart(t *testing.T) {
	w := newWorld(t)
	do(t, w.open(), argv("true"), events.Exited)
	l, address := must(w.open().link("devbox")), w.server.Addr()
	w.stop()
	asked := make(chan error)
	go func() {
		_, err := l.askGrowth(t.Context(), 1, 1)
		asked <- err
	}()
	time.Sleep(50 * time.Millisecond)
	w.serve(address, "")
	check(t, <-asked)
}

func TestReconnectingIsBounded(t *testing.T) {
	w := newWorld(t)
	w.set(script{intercept: func(*peer, *events.Call) bool { go w.stop(); return true }})
	c := w.open()
	must(c.link("devbox")).reconnectFor = 200 * time.Millisecond
	_, err := c.Do(t.Context(), argv("true"))
	wantFailure(t, err, ErrUnreachable, true)
}

func TestFaults(t *testing.T) {
	w := newWorld(t)
	c := w.open()
	var turnedAway atomic.Int64
	w.set(script{intercept: func(p *peer, call *events.Call) bool {
		if turnedAway.Add(1) > 3 {
			return false
		}
		p.fault(call, events.FaultRetry, "busy")
		return true
	}})
	do(t, c, argv("true"), events.Exited)
	equal(t, "submits", len(w.received(isSubmit)), 4)

	must(c.link("devbox")).reconnectFor = 50 * time.Millisecond
	for kind, mayHaveRun := range map[events.FaultKind]bool{events.FaultRetry: false, events.FaultDown: false, events.FaultInDoubt: true} {
		w.set(instead(events.Reply{Fault: &events.Fault{Kind: kind}}))
		_, err := c.Do(t.Context(), argv("true"))
		wantFailure(t, err, nil, mayHaveRun)
	}
	w.set(instead(events.Reply{Refusal: events.Refuse(events.StageAuth, events.CodeRate, "slow down")}))
	refusedHere(t, c, argv("true"), events.CodeRate, "slow down")
}

func TestASilentLinkFailsOnTimeAndRecovers(t *testing.T) {
	w := newWorld(t)
	link, c := w.behindProxy(), w.open()
	do(t, c, argv("true"), events.Exited)
	link.stalled.Store(true)
	r := argv("sleep")
	r.Action.Timeout = 100
	_, err := c.Do(t.Context(), r)
	wantFailure(t, err, ErrUnreachable, true)
	wantError(t, err, nil, "gone silent") // sooner than the channel itself would notice
	_, err = c.Do(t.Context(), r)
	wantFailure(t, err, ErrUnreachable, false) // silent from the start

	link.stalled.Store(false)
	do(t, c, argv("true"), events.Exited)
}

func TestALiveDeviceMayTakeLongerThanTheTimeout(t *testing.T) {
	for name, parks := range map[string]bool{"stopping the command": false, "waiting for approval": true} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			c := w.open()
			do(t, c, argv("true"), events.Exited)
			w.set(script{work: func(p *peer, call *events.Call, t *events.Transcript) {
				if parks {
					p.reply(call, events.Reply{Job: &events.Job{ID: t.Request.Body.ID, Status: events.Pending, Until: 1}, More: true})
				}
				time.Sleep(silenceGrace + 400*time.Millisecond)
			}})
			told := false
			r := argv("sleep")
			r.Action.Timeout, r.OnWait = 200, func(events.Job) { told = true }
			do(t, c, r, events.Exited)
			equal(t, "told of a wait", told, parks)
		})
	}
}

func TestASocketDeviceIsWokenEachTimeItHasExited(t *testing.T) {
	w := newWorld(t)
	w.stop()
	w.pinAt(identity.SocketAddress)
	check(t, os.MkdirAll(w.home.Dir(identity.Device, "devbox"), 0o700))
	wakes := 0
	c := must(Open(Options{Home: w.home, Wake: func(_ context.Context, device string) error {
		if wakes++; wakes == 3 {
			return errors.New("start it by hand")
		}
		w.serve("", w.home.SocketPath(device))
		return nil
	}}))
	defer c.Close()
	do(t, c, argv("one"), events.Exited)
	w.stop()
	do(t, c, argv("two"), events.Exited)
	w.stop()
	eventually(t, "the end of the conversation", func() bool { return must(must(c.link("devbox")).live()) == nil })
	_, err := c.Do(t.Context(), argv("three"))
	wantError(t, err, ErrUnreachable, "start it by hand; nothing ran")
}

func TestCancellingStopsTheRun(t *testing.T) {
	w := newWorld(t)
	ctx, cancel := context.WithCancel(t.Context())
	w.set(script{price: flat(5).price, work: func(p *peer, call *events.Call, t *events.Transcript) { cancel(); until(nil)(p, call, t) }})
	c := w.open()
	if result := must(c.Do(ctx, argv("sleep"))); result.Status != events.Cancelled || result.Transcript == nil || result.Cost != 5 {
		t.Errorf("got %+v", result)
	}
	if result := must(c.Do(ctx, argv("late"))); result.Status != events.Cancelled || result.Transcript != nil {
		t.Errorf("with a context that has ended: %+v", result)
	}
	equal(t, "ran", w.history(), "sleep")
}

func TestARequestCancelledOnItsWayNeverRuns(t *testing.T) {
	for name, overtakes := range map[string]bool{"it arrives last": false, "it arrives just after the cancellation": true} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			ctx, cancel := context.WithCancel(t.Context())
			deliver := make(chan func(), 1)
			w.set(script{work: until(nil), intercept: func(p *peer, call *events.Call) bool {
				if call.Submit != nil && call.Submit.Request.Action.Argv != nil {
					deliver <- func() { p.submit(call) }
					cancel()
					return true
				}
				if call.Submit != nil && overtakes {
					go (<-deliver)()
					for p.history() == "" {
						time.Sleep(time.Millisecond)
					}
				}
				return false
			}})
			result := must(w.open().Do(ctx, argv("reboot")))
			equal(t, "status", result.Status, events.Cancelled)
			equal(t, "has a receipt", result.Transcript != nil, overtakes)
			if !overtakes {
				(<-deliver)()
				equal(t, "ran", w.history(), "")
			}
		})
	}
}

func TestARequestTooLargeToSendIsRefused(t *testing.T) {
	w := newWorld(t)
	c := w.open()
	refusedHere(t, c, argv(strings.Repeat("x", events.MaxCallBytes)), events.CodeTooLarge, "qalsh cp")
	refusedHere(t, c, argv(make([]string, 200_000)...), events.CodeTooLarge, "200000 words")
	do(t, c, argv("true"), events.Exited)
}

func TestCloseEndsCallsUnderWay(t *testing.T) {
	w := newWorld(t)
	w.set(script{work: until(t.Context().Done())})
	c := w.open()
	first, queued := c.Start(inChat("a", "one")), c.Start(inChat("a", "two"))
	eventually(t, "the run", func() bool { return w.history() != "" })
	check(t, c.Close())
	_, err := first.Wait(t.Context())
	wantFailure(t, err, ErrClosed, true)
	_, err = queued.Wait(t.Context())
	wantFailure(t, err, ErrClosed, false)
}

func TestAnOrderIsNeverSentTwice(t *testing.T) {
	w := newWorld(t)
	w.set(script{intercept: func(p *peer, _ *events.Call) bool { p.conversation.Close(); return true }})
	operator := must(w.open().Operator("devbox"))
	_, err := operator.Topup(t.Context(), events.Transfer{Agent: "worker", Cents: 5})
	wantError(t, err, ErrUnreachable, "may have taken effect")
	check(t, operator.Stop(t.Context()))
	equal(t, "orders", len(w.received(func(call *events.Call) bool { return call.Order != nil })), 2)
}
