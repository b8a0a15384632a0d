package runner

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"qalsh/events/codec"
	"qalsh/events/text"
	"qalsh/runner/proctree"
	"qalsh/runner/sandbox"
)

const (
	// startWait is how long a worker may take to say that it is ready.
	startWait = 30 * time.Second
	// maxLastWordsBytes bounds what is kept of a worker's own standard error.
	maxLastWordsBytes = 1024
	maxGreetingBytes  = 64
)

// startWorker starts a worker in the best sandbox that the system allows, and hires it.
func startWorker(c *Confinement) (*worker, error) {
	user, err := LookupUser(c.RunAs)
	if err != nil {
		return nil, err
	}
	if own := os.Geteuid(); user.UID != own && own != 0 {
		return nil, fmt.Errorf("only root can run commands as %s: start the daemon as root, or remove run_as", user.Name)
	}
	boxes, watch, err := sandbox.Plan(sandbox.Spec{
		Mode: c.Sandbox, Network: c.Network, Read: c.Read, Write: c.Write, Path: c.Path,
		Hidden: c.Hidden, Scratch: c.Scratch, Cgroups: proctree.CgroupMounts(),
		UID: user.UID, GID: user.GID, Home: user.Home,
	})
	if err != nil {
		return nil, err
	}
	var causes []string
	for _, box := range boxes {
		w, kill, err := launch(&setup{User: user, Box: box})
		if err != nil {
			causes = append(causes, err.Error())
			continue
		}
		w.confinement, w.watch = *c, watch
		w.confinement.Read, w.confinement.Write, w.confinement.Hidden = slices.Clone(c.Read), slices.Clone(c.Write), slices.Clone(c.Hidden)
		w.enforced = slices.Concat([]string{"run_as=" + user.Name}, box.Enforced(), []string{"kill=" + kill})
		return w, nil
	}
	return nil, fmt.Errorf("cannot start a worker (%s): %s", strings.Join(slices.Compact(causes), "; "), boxes[0].Cure())
}

// launch starts a keeper, and waits for its worker to say how it will kill runs.
func launch(s *setup) (w *worker, kill string, err error) {
	if w, err = startKeeper(s); err != nil {
		return nil, "", err
	}
	greeting := make([]byte, maxGreetingBytes)
	_ = w.control.SetReadDeadline(time.Now().Add(startWait)) // if it is closed, Read says so
	n, err := w.control.Read(greeting)
	if err != nil {
		w.stop()
		cause, _, _ := strings.Cut(w.lastWords, "\n")
		return nil, "", errors.New(cmp.Or(text.Visible(cause), err.Error()))
	}
	return w, string(greeting[:n]), nil
}

func startKeeper(s *setup) (*worker, error) {
	// The keeper gets copies of these, and the other end of each stays here.
	var given, kept []io.Closer
	defer func() {
		for _, end := range slices.Concat(given, kept) {
			end.Close()
		}
	}()
	plan, err := memoryFile("setup", codec.Encode(s))
	if err != nil {
		return nil, err
	}
	given = append(given, plan)
	control, farControl, err := socketPair(unix.SOCK_SEQPACKET)
	if err != nil {
		return nil, err
	}
	given, kept = append(given, farControl), append(kept, control)
	tether, farTether, err := socketPair(unix.SOCK_STREAM)
	if err != nil {
		return nil, err
	}
	given, kept = append(given, farTether), append(kept, tether)

	keeper, err := os.StartProcess(ownProgram, []string{roleKeeper}, &os.ProcAttr{
		Dir: "/", Env: []string{}, Sys: &syscall.SysProcAttr{Setsid: true},
		Files: []*os.File{farTether, farTether, farTether, controlFD: farControl, setupFD: plan},
	})
	if err != nil {
		return nil, err
	}
	kept = nil
	w := &worker{keeper: keeper, control: control, tether: tether, hires: 1, gone: make(chan struct{})}
	go w.outlive()
	return w, nil
}

// outlive waits for the keeper's end, and clears up in its place if it was killed.
func (w *worker) outlive() {
	words := make(chan []byte)
	go func() {
		said, _ := io.ReadAll(io.LimitReader(w.tether, maxLastWordsBytes))
		_, _ = io.Copy(io.Discard, w.tether)
		words <- said
	}()
	state, err := w.keeper.Wait()
	w.dismiss()
	w.control.Close() // tells a worker that has lost its keeper to clear up and exit
	if err != nil || !state.Exited() {
		proctree.SweepCgroups()
	}
	_ = w.tether.SetReadDeadline(time.Now().Add(stopWait)) // it is open until the line below
	if w.lastWords = strings.TrimSpace(string(<-words)); w.lastWords == "" && err == nil && !state.Success() {
		w.lastWords = "its keeper ended with " + state.String()
	}
	w.tether.Close()
	close(w.gone)
}
