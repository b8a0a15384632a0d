package ssh

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"qalsh/events"
	"qalsh/events/text"
	"qalsh/runner"
	"qalsh/runner/shell"
)

const (
	// The pause between looks at a quiet job doubles between these.
	minJobPause, maxJobPause = 10 * time.Millisecond, 500 * time.Millisecond
	// jobPageBytes bounds what one look takes of a stream.
	jobPageBytes = 4 << 20
	// jobGrace is how long after its time limit a job stops by itself, for when the daemon cannot stop it.
	jobGrace = 2 * time.Second
	// jobStopWait is how long stopping a job waits for the host.
	jobStopWait = 5 * time.Second
	// jobEnded is the status of a look that finds the job's shell gone.
	jobEnded = 3

	lostJob      = runner.LostError("the job vanished from the host without an exit status, as in a reboot")
	lostJobEnd   = runner.LostError("the host could not be reached to stop the job; it is stopped when the host is back, or at its time limit")
	jobsRootForm = "/tmp/qalsh-jobs-%d"
)

// jobScript runs in a session of its own. Its output goes through cat, since a command may reopen /dev/stdout.
// Its commands have one mark, and all that serves them has the next.
const jobScript = `%[1]s{
cd %[2]s || exit
trap : HUP INT QUIT TERM
{ trap '' HUP INT QUIT TERM; sleep %[3]d; qalsh_stop %[4]d; rm -rf %[2]s; } &
keep() { trap '' HUP INT QUIT TERM; cat >>"$1"; }
{ { qalsh_settle %[4]d
%[5]s} 2>&1 >&5 5>&- | keep err; } 5>&1 | keep out
exit
} </dev/null
`

// job is an order that runs detached from the session that started it. The
// host keeps its output in a private folder, from which the daemon reads on.
type job struct {
	*Runner
	dir  string
	mark int64
	to   *output
}

// jobsRoot holds the account's jobs. No file tool reaches it.
func (a Account) jobsRoot() string { return fmt.Sprintf(jobsRootForm, a.uid) }

// ownRoot is a test that no other user made the folder, or can enter it.
const ownRoot = `{ [ -O %[1]s ] && [ ! -L %[1]s ] && chmod 700 %[1]s; }`

func (r *Runner) runJob(ctx context.Context, o order, stdout, stderr io.Writer) (end ending, started bool, err error) {
	account, token := r.account(), rand.Text()
	if !account.marks {
		return end, false, errors.New("an async job needs Linux's /proc there")
	}
	j := job{Runner: r, mark: newMark(), to: newOutput(token, stdout, stderr)}
	j.dir = fmt.Sprintf("%s/%s.%s.%d", account.jobsRoot(), r.Device, r.boot, j.mark)
	limit := events.MaxTimeLimit
	if deadline, ok := ctx.Deadline(); ok {
		limit = time.Until(deadline)
	}
	script := fmt.Sprintf(jobScript, library, j.dir, int64((limit+jobGrace).Seconds())+1, j.mark, o.text(token))
	var complaint clipped
	end, started, err = r.command(ctx, chore(`mkdir -m 700 %[1]s 2>/dev/null
`+ownRoot+` || { echo %[1]s is not a folder of its own >&2; exit 1; }
command -v setsid >/dev/null || { echo setsid is not installed >&2; exit 1; }
mkdir %[2]s && cd %[2]s && : >out && : >err && qalsh_mark %[3]d || exit 1
exec >/dev/null 2>&1
printf %%s %[4]s | setsid /bin/sh &
echo $! >pid`, account.jobsRoot(), j.dir, j.mark+1, shell.Literal(script)), nil, &complaint)
	switch {
	case !started:
		return end, false, err
	case err == nil && !end.interrupted && end.Exit.Code == 1:
		return end, false, fmt.Errorf("it cannot keep a job: %s", text.Visible(strings.TrimSpace(complaint.String())))
	}
	defer j.remove()
	if err := j.follow(ctx); err != nil && ctx.Err() == nil {
		return ending{}, true, err
	} else if err == nil {
		end, err = o.ending(token, j.to.stdout.trailer)
		return end, true, err
	}
	stopping, cancel := context.WithTimeout(context.Background(), jobStopWait)
	defer cancel()
	if err := j.stop(stopping); err != nil {
		return ending{}, true, lostJobEnd
	}
	return ending{interrupted: true}, true, nil
}

// follow passes the job's output on to its end, through any number of lost links.
func (j *job) follow(ctx context.Context) error {
	for pause := minJobPause; ctx.Err() == nil; {
		news, ended, err := j.look(ctx, "")
		switch {
		case j.to.stdout.done && j.to.stderr.done:
			return nil
		case err != nil:
			j.pause(ctx, err)
		case news:
			pause = minJobPause
		case ended:
			return lostJob
		}
		if !news || j.to.stdout.received+j.to.stderr.received < jobPageBytes {
			sleep(ctx, pause)
			pause = min(2*pause, maxJobPause)
		}
	}
	return ctx.Err()
}

// stop kills the job's commands, and takes the last of their output.
func (j *job) stop(ctx context.Context) error {
	for confirmed := false; ; {
		news, ended, err := j.look(ctx, fmt.Sprintf("qalsh_stop %d", j.mark))
		switch confirmed = confirmed || err == nil; {
		case err != nil && !confirmed:
			return err
		case err != nil || ended && !news || j.to.stdout.done && j.to.stderr.done:
			return nil
		}
	}
}

// look reads what is new, and frees the disk of what was read before.
func (j *job) look(ctx context.Context, first string) (news, ended bool, err error) {
	stdout, stderr := &j.to.stdout, &j.to.stderr
	before := stdout.received + stderr.received
	page := func(file string, from int64, to int) string {
		text := fmt.Sprintf("tail -c +%d %s | head -c %d >&%d\n", from+1, file, jobPageBytes, to)
		if from >= jobPageBytes {
			text += fmt.Sprintf("fallocate -p -l %d %s\n", from, file)
		}
		return text
	}
	end, _, err := j.command(ctx, chore(`exec 5>&2 2>/dev/null
%s
cd %s || exit %[3]d
status=0
read -r pid <pid && kill -0 "$pid" || status=%[3]d
%s%sexit $status`, first, j.dir, jobEnded, page("out", stdout.received, 1), page("err", stderr.received, 5)), stdout, stderr)
	if err == nil && end.interrupted {
		err = ctx.Err()
	}
	return stdout.received+stderr.received > before, end.Exit.Code == jobEnded, err
}

// pause waits before another attempt to reach the host, and for longer if that would be another failed login.
func (r *Runner) pause(ctx context.Context, err error) {
	if _, refused := errors.AsType[*LoginError](err); refused {
		sleep(ctx, maxRedial)
	}
	sleep(ctx, maxJobPause)
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

// removeJob is a script that stops all of the job in the folder $dir, and deletes that.
const removeJob = `qalsh_stop $((${dir##*.} + 1)); qalsh_stop "${dir##*.}"; rm -rf "$dir"`

// remove leaves nothing of the job on the host, now or once the host is back.
func (j *job) remove() {
	ctx, cancel := context.WithTimeout(context.Background(), jobStopWait)
	defer cancel()
	if j.anyLink() != nil {
		if end, _, err := j.command(ctx, chore("dir=%s; %s", j.dir, removeJob), nil, nil); err == nil && !end.interrupted {
			return
		}
	}
	j.abandon(j.dir)
}

// abandon notes a folder, whose name ends in a mark, for reapJobs. It need not exist.
func (r *Runner) abandon(dir string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.abandoned = append(r.abandoned, dir)
}

func (r *Runner) hasAbandoned() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.abandoned) > 0
}

// reapJobs stops the jobs that nobody follows: an earlier daemon's, and whatever was given up here while the host was away.
func (r *Runner) reapJobs() {
	r.mu.Lock()
	abandoned := r.abandoned
	r.mu.Unlock()
	end, _, err := r.command(r.ctx, chore(`for dir in %[5]s; do %[4]s; done
`+ownRoot+` || exit 0
for dir in %[1]s/%[2]s.*; do
	case $dir in *.%[3]s.* | *'*') ;; *) %[4]s ;; esac
done`, r.account().jobsRoot(), r.Device, r.boot, removeJob, strings.Join(abandoned, " ")), nil, nil)
	if err == nil && !end.interrupted {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.abandoned = r.abandoned[len(abandoned):]
	}
}
