package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"qalsh/cmd/qalsh/device"
	"qalsh/events/fleet"
	"qalsh/events/identity"
	"qalsh/test/rig"
)

const (
	onlineDevices = 1000
	fanOutDevices = 200
	// fanOutWidth is how many targets each side has under way.
	fanOutWidth   = 32
	fanOutTurns   = 5
	idleWatch     = 10 * time.Second
	onlineTimeout = 5 * time.Minute
)

// fleet measures a one-node hub with many devices, all of which this process serves.
func (b *bench) fleet() (err error) {
	defer b.unwind(len(b.undo), &err)
	f, err := b.startFleet(1)
	if err != nil {
		return err
	}
	agent, hub := f.Home("agent"), f.Nodes[0].PID()
	if err := f.Agent(agent, "agent", fleet.All, fleetCredit); err != nil {
		return err
	}
	empty, err := statusKB(hub, "VmRSS")
	if err != nil {
		return err
	}
	called := b.scaled(fanOutDevices)
	all := max(called+1, b.scaled(onlineDevices))
	if err := b.serveMany(f, "called", called); err != nil {
		return err
	}
	idle := len(b.undo)
	if err := errors.Join(b.serveMany(f, "idle", all-called), awaitOnline(f, all)); err != nil {
		return err
	}
	before, beforeErr := cpuTime(hub)
	time.Sleep(idleWatch)
	after, afterErr := cpuTime(hub)
	full, err := statusKB(hub, "VmHWM")
	if err := errors.Join(beforeErr, afterErr, err, awaitOnline(f, all)); err != nil {
		return err
	}
	printRow(fmt.Sprintf("%d devices online: the hub's peak memory for each (in all)", all),
		fmt.Sprintf("%.0f KB (%.0f MB)", float64(full-empty)*1.024/float64(all), float64(full)*1024/1e6), "target 200 KB", "")
	printRow("The hub's use of one core while they idle", fmt.Sprintf("%.1f%%", 100*(after-before).Seconds()/idleWatch.Seconds()), "", "")
	if b.unwind(idle, &err); err != nil {
		return err
	}
	return b.fanOut(f, agent, called)
}

// serveMany enrols devices with one token, labels them role=ROLE, and serves them until they are unwound.
func (b *bench) serveMany(f *rig.Fleet, role string, count int) error {
	token, err := f.Token(fleet.Terms{Role: identity.Device, Uses: int64(count), Labels: []string{"role=" + role}})
	options := device.InitOptions{PolicyFile: filepath.Join(b.dir, "fleet.yaml")}
	if err := errors.Join(err, identity.WriteFile(options.PolicyFile, fmt.Appendf(nil, benchPolicy, b.work))); err != nil {
		return err
	}
	ctx, stop := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	failures := make([]error, count)
	b.undo = append(b.undo, func() error {
		stop()
		serving.Wait()
		return errors.Join(failures...)
	})
	return forEach(count, 8, func(i int) error {
		name := role + strconv.Itoa(i)
		home := identity.Home(f.Home(name).Dir)
		_, err := device.Enrol(ctx, home, name, options, token, nil)
		if err == nil {
			serving.Go(func() {
				failures[i] = device.Serve(ctx, home, name, device.ServeOptions{Lazy: true, Log: slog.New(slog.DiscardHandler)})
			})
		}
		return err
	})
}

func awaitOnline(f *rig.Fleet, devices int) error {
	for began := time.Now(); ; time.Sleep(200 * time.Millisecond) {
		switch status, err := f.Status(); {
		case err != nil || status.Online == int64(devices):
			return err
		case time.Since(began) > onlineTimeout:
			return fmt.Errorf("only %d of %d devices came online", status.Online, devices)
		}
	}
}

// fanOut gives each side new processes and new connections. The hub's ledger shows that every run was paid for.
func (b *bench) fanOut(f *rig.Fleet, agent rig.Home, targets int) error {
	var ourCPU, theirCPU atomic.Int64
	ours := metered(&ourCPU, func() *exec.Cmd {
		return agent.Command("exec", "--parallel", strconv.Itoa(fanOutWidth), "--max-total-cents", strconv.Itoa(fleetCredit), "@role=called", program)
	})
	ssh := metered(&theirCPU, func() *exec.Cmd { return b.sshCommand("host", program) })
	theirs := func() error { return forEach(targets, fanOutWidth, func(int) error { return ssh() }) }
	times, err := timeTurns(fanOutTurns, ours, theirs)
	if err != nil {
		return err
	}
	runs := int64(targets * (fanOutTurns + 1)) // with the warm-up
	if status, err := f.Status(); err != nil || status.Ledger.Earnings != runs {
		return errors.Join(err, errors.New("the fan-outs did not pay for every run"))
	}
	printTimes(fmt.Sprintf("One command on %d devices, %d at a time", targets, fanOutWidth), "ssh", times[0], times[1])
	// Real targets bring their own processors, which leaves the caller's as the limit.
	printTimes("The caller's processor time for each of them", "ssh", time.Duration(ourCPU.Load()/runs), time.Duration(theirCPU.Load()/runs))
	return nil
}

// metered is process, and adds each run's processor time to a total.
func metered(total *atomic.Int64, build func() *exec.Cmd) call {
	return func() error {
		command := build()
		err := process(func() *exec.Cmd { return command })()
		if err == nil {
			total.Add(int64(command.ProcessState.UserTime() + command.ProcessState.SystemTime()))
		}
		return err
	}
}

// forEach does each of count things, so many at a time.
func forEach(count, width int, do func(i int) error) error {
	var taken atomic.Int64
	return together(width, 1, func() error {
		for i := int(taken.Add(1)); i <= count; i = int(taken.Add(1)) {
			if err := do(i - 1); err != nil {
				return err
			}
		}
		return nil
	})()
}

// cpuTime is how long a process's threads have run.
func cpuTime(pid int) (time.Duration, error) {
	const schedulerClock = 2 // as clock_getcpuclockid(3) makes it
	var ran unix.Timespec
	err := unix.ClockGettime(int32(^pid<<3|schedulerClock), &ran)
	return time.Duration(ran.Nano()), err
}
