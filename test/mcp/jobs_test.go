package mcp

import (
	"fmt"
	"strings"
	"testing"

	"qalsh/events"
)

func (w *world) wantEnding(a answer, id string) {
	w.Helper()
	if a.JobID != id || a.Status != events.Exited || *a.Exit != 5 || a.Stdout != "one\ntwo\n" {
		w.Fatalf("the end of job %s is given as %+v", id, a)
	}
}

func (w *world) wantEndings(a answer, ids ...string) {
	w.Helper()
	if len(a.Ended) != len(ids) || strings.Count(a.text, "has ended: EXITED exit=5") != len(ids) {
		w.Fatalf("want the ends of %v with:\n%s", ids, a.text)
	}
	for i, id := range ids {
		w.wantEnding(a.Ended[i], id)
		w.wantIn(a.text, id, "one\ntwo\n")
	}
}

func TestAJobsEndComesUnaskedAndOnce(t *testing.T) {
	w := newWorld(t, anything)
	for name, p := range map[string]*peer{"oldest": w.stdioAt(oldest), "newest": w.stdio(), "http": w.http("").peer(withSession)} {
		job := p.async(blocker(name))
		w.wantEndings(p.want(p.run(job.Shell, "echo meanwhile"), events.Exited, "meanwhile\n"))
		w.unblock(name)
		w.wantEnding(receive(w, p.notices, "a notification over "+name), job.JobID)
		w.wantEndings(p.run("new", "true"))
		w.wantEndings(p.run(job.Shell, "true"), job.JobID)
		w.wantEndings(p.run(job.Shell, "true"))
		if len(p.notices) > 0 {
			t.Errorf("%s was notified twice", name)
		}
	}
}

func TestAJobsEndOutlastsTheServerAndTheConnection(t *testing.T) {
	w := newWorld(t, anything)
	p := w.stdio()
	job := p.async(blocker("job"))
	p.close()
	w.unblock("job")
	w.awaitGone(w.awaitBlocker("job"))

	p = w.http("").peer(sessionless)
	var a answer
	w.eventually("the end comes", func() bool {
		a = p.run(job.Shell, "true")
		return len(a.Ended) > 0
	})
	w.wantEndings(a, job.JobID)
	w.wantEndings(w.stdio().run(job.Shell, "true"))
}

func TestTheJobTool(t *testing.T) {
	p := newWorld(t, anything).stdio()
	job, doomed := p.async(blocker("job")), p.async(blocker("doomed"))
	p.eventually("the job prints", func() bool { return p.job("output", job.JobID).Stdout == "one\n" })
	sofar := p.want(p.job("output", job.JobID), events.Running, "one\n")
	p.want(p.call("ssh_job", args{"action": "wait", "job_id": job.JobID, "timeout_seconds": 0.05}), events.Running, "one\n")
	list := p.call("ssh_job", args{"action": "list"})
	if len(list.Jobs) != 2 || list.Jobs[0].JobID != job.JobID || strings.Contains(list.text, job.Shell) {
		t.Errorf("the list is:\n%s", list.text)
	}

	p.unblock("job")
	for range 2 {
		p.wantEndings(p.want(p.job("wait", job.JobID), events.Exited, "one\ntwo\n"))
	}
	p.want(p.call("ssh_job", args{"action": "output", "job_id": job.JobID, "offset": sofar.Next}), events.Exited, "two\n")
	receive(p.world, p.notices, "a notification")
	p.wantEndings(p.run(job.Shell, "true")) // it has been told

	pid := p.awaitBlocker("doomed")
	p.want(p.job("cancel", doomed.JobID), events.Cancelled, "one\n")
	p.awaitGone(pid)
}

func TestALongLogComesInPagesAndItsEndIsShort(t *testing.T) {
	p := newWorld(t, anything).stdio()
	job := p.async("seq 50000")
	if end := receive(p.world, p.notices, "a notification").Stdout; len(end) > 2<<10 || !strings.HasPrefix(end, "49") || !strings.HasSuffix(end, "\n50000\n") {
		t.Errorf("the job's end has %q", end)
	}
	var got, want strings.Builder
	for n := range 50000 {
		fmt.Fprintln(&want, n+1)
	}
	for page := (answer{}); got.Len() < want.Len(); got.WriteString(page.Stdout) {
		if page = p.call("ssh_job", args{"action": "output", "job_id": job.JobID, "offset": page.Next}); page.Stdout == "" || len(page.Stdout) > 96<<10 {
			t.Fatalf("a page has %d bytes: %.300s", len(page.Stdout), page.text)
		}
	}
	if got.String() != want.String() {
		t.Error("the pages do not make up the log")
	}
}

func TestASlowCallReportsProgressAndBecomesAJob(t *testing.T) {
	p := newWorld(t, anything).stdio("--wait", "1s")
	shell := p.settled(p.run("new", "true")).Shell
	for len(p.notices) > 0 {
		<-p.notices
	}
	slow := p.run(shell, blocker("slow"))
	if slow.JobID != slow.ID || slow.isError || slow.Shell != shell {
		t.Fatalf("the call gave:\n%s", slow.text)
	}
	p.wantIn(slow.text, "job_id="+slow.JobID, "ssh_job")
	p.eventually("its output so far comes", func() bool {
		if slow.Stdout == "one\n" && slow.Status == events.Running {
			return true
		}
		slow = p.job("wait", slow.JobID)
		return false
	})
	p.wantIn(receive(p.world, p.progress, "progress"), "job_id ")
	p.unblock("slow")
	p.eventually("its end is announced", func() bool { return receive(p.world, p.notices, "a notification").JobID == slow.JobID })
	p.wantEndings(p.run(shell, "true"), slow.JobID)
}

func TestACallThatAwaitsApprovalBecomesAJob(t *testing.T) {
	p := newWorld(t, anything+"approval_mode: manual\n").stdio("--wait", "1s")
	allowed, denied := p.run("new", "echo allowed"), p.run("new", "echo x > ran")
	p.eventually("both are parked", func() bool {
		list := p.operate("approve", "--list")
		return strings.Contains(list, allowed.JobID) && strings.Contains(list, denied.JobID)
	})
	p.wantIn(p.want(p.job("wait", allowed.JobID), events.Pending, "").text, "approv")
	p.eventually("progress says why it waits", func() bool { return strings.Contains(receive(p.world, p.progress, "progress"), "approv") })
	p.operate("approve", "--allow", allowed.JobID)
	p.operate("approve", "--deny", denied.JobID)
	p.want(p.settled(allowed), events.Exited, "allowed\n")
	p.wantRefusal(p.settled(denied), events.CodeApprovalDenied)
	p.wantFile("ran", "")
}

func TestCancellingACallStopsItsCommand(t *testing.T) {
	w := newWorld(t, anything)
	e := w.http("")
	for name, p := range map[string]*peer{"stdio": w.stdio(), "session": e.peer(withSession), "sessionless": e.peer(sessionless)} {
		shell := p.run("new", "true").Shell
		cancel := p.begin(args{"command": blocker(name), "shell_id": shell})
		pid := w.awaitBlocker(name)
		cancel()
		w.awaitGone(pid)
		p.want(p.run(shell, "echo next"), events.Exited, "next\n")
	}
}

func TestAJobThatCannotBeFollowedIsNotSaidToHaveEnded(t *testing.T) {
	w := newWorld(t, anything)
	w.setSettings("tools: [ssh_run_command]\n")
	p := w.stdio()
	job := p.async(blocker("job"))
	if lost := receive(w, p.notices, "a notification"); lost.Status != events.Unknown || !strings.Contains(lost.Error, "ssh_job") {
		t.Errorf("the notification is %+v", lost)
	}
	w.wantIn(p.run(job.Shell, "true").text, "has no result: UNKNOWN", "may still be running")
}
