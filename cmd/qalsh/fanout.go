package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"qalsh/bus/client"
	"qalsh/cmd/qalsh/device"
	"qalsh/events"
	"qalsh/events/fleet"
	"qalsh/events/text"
)

const fanOutHelp = `DEVICE may be a list (web1,web2), labels (@role=web,zone=eu) or @all. Equal outputs are then grouped, and --json prints
a line a device. The exit status is the highest of theirs, or 4 if a key has changed. Repeated with the same --id, it runs
only where it has not run.

`

// namesInQuestion is how many devices --confirm names.
const namesInQuestion = 10

func fanOutFlags(flags *pflag.FlagSet, fan *client.Fan) {
	wholeFlag(flags, "parallel", 1, "with several devices, call `N` at once (default 256, at most 1024)", func(n int64) { fan.Parallel = int(n) })
	wholeFlag(flags, "max-errors", 0, "start no more once `N` devices have failed; 0 is as 1 (default: no limit)", func(n int64) { fan.MaxErrors = int(max(n, 1)) })
	wholeFlag(flags, "max-total-cents", 0, "pay all devices together at most `N` cents (default 500 for several)", func(n int64) { fan.MaxTotalCents = &n })
}

// fansOut is true for one device too if there is a ceiling on the total, which must hold however long a script's list is.
func (o *runOptions) fansOut() bool {
	return fleet.Selector(o.request.Device).Several() || o.fan.MaxTotalCents != nil
}

func (c *cli) fanOut(ctx context.Context, r client.Request, o *runOptions) error {
	fan := o.fan
	fan.Devices, fan.Action, fan.ID, fan.MaxCents = fleet.Selector(r.Device), r.Action, r.ID, r.MaxCents
	if err := fan.Devices.Check(); err != nil {
		return unsent(err)
	}
	if slices.Contains(strings.Split(r.Device, ","), device.Local) {
		if err := c.ensureLocal(ctx, device.Local); err != nil {
			return unsent(err)
		}
	}
	caller, err := c.openClient(ctx, "")
	if err != nil {
		return unsent(err)
	}
	defer caller.Close()
	if o.confirm {
		fan.Confirm = func(estimate client.Estimate) bool { return c.askYes(ctx, question(&r.Action, estimate), !o.stdin) }
	}
	progress := fanProgress{visible: isTerminal(os.Stderr)}
	fan.OnWait = func(name string, job events.Job) {
		progress.clear()
		c.say("waiting for approval until %s: an operator can run `qalsh approve --device %s --allow %s`", clock(job.Until), name, text.Quote(job.ID))
	}
	fan.OnEnd = func(_ *client.Answer, soFar client.Tally) { progress.show(soFar) }
	spread, err := caller.FanOut(ctx, fan)
	progress.clear()
	if errors.Is(err, client.ErrDeclined) {
		c.say("%v", unsent(err))
		return exitStatus(exitRefused)
	}
	if err != nil {
		return unsent(err)
	}
	return c.showSpread(spread)
}

func question(action *events.Action, estimate client.Estimate) string {
	names := strings.Join(estimate.Devices[:min(len(estimate.Devices), namesInQuestion)], ", ")
	if more := len(estimate.Devices) - namesInQuestion; more > 0 {
		names += fmt.Sprintf(" and %d more", more)
	}
	terms := "at most " + cents(min(estimate.Cents, estimate.Limit)) + " in all"
	if estimate.Cents > estimate.Limit {
		terms += fmt.Sprintf("; the quotes come to %s, so some may be refused", cents(estimate.Cents))
	}
	if estimate.Others > 0 {
		terms += fmt.Sprintf("; %d more cannot run it", estimate.Others)
	}
	return fmt.Sprintf("run %s on %s: %s (%s)?", action, counted(int64(len(estimate.Devices)), "device"), names, terms)
}

// fanProgress counts a fan-out's devices on standard error, if that is a terminal.
type fanProgress struct {
	visible bool
	drawn   time.Time
}

func (p *fanProgress) show(soFar client.Tally) {
	// Each of the last few is drawn, since the line may then stand for long.
	if p.visible && (time.Since(p.drawn) >= progressEvery || soFar.Devices-soFar.Ended < client.DefaultParallel) {
		p.drawn = time.Now()
		fmt.Fprintf(os.Stderr, eraseLine+"%d of %d devices, %d failed, %s", soFar.Ended, soFar.Devices, soFar.Failed, cents(soFar.Cents))
	}
}

func (p *fanProgress) clear() {
	if !p.drawn.IsZero() {
		fmt.Fprint(os.Stderr, eraseLine)
	}
}
