package daemon

import (
	"strings"
	"testing"

	"qalsh/bus/client"
	"qalsh/events"
)

func (w *world) startJob(action events.Action) {
	w.Helper()
	action.Async = true
	if result := w.do("job", action); result.Status != events.Running {
		w.Fatalf("the job is %+v", result.Outcome)
	}
}

func (w *world) followJob(each func(text string)) *events.Job {
	w.Helper()
	job, err := w.agent.JobOutput(w.Context(), deviceName, "job", client.OutputOptions{Follow: true}, func(page client.Page) error {
		each(page.Text)
		return nil
	})
	w.check(err)
	return job
}

func TestAJobOutlivesItsConnectionAndBlocksNothing(t *testing.T) {
	w := newWorld(t, anything+"max_concurrent_operations: 1\n")
	job := inChat("a", "echo one; "+blocker("run").Line+"; exit 5")
	w.startJob(job)
	w.check(w.agent.Close())
	var err error
	w.agent, err = w.home.Client("agent")
	w.check(err)
	defer w.agent.Close()

	w.startJob(job)
	w.want(w.do("", inChat("a", "true")), events.Exited, "")
	var followed strings.Builder
	ended := w.followJob(func(text string) {
		followed.WriteString(text)
		w.write("run.go", "") // the job can end only once its first line has been followed
	})
	if followed.String() != "one\ndone\n" || ended.Status != events.Exited {
		t.Errorf("followed %q to %+v", &followed, ended)
	}

	for _, upset := range []func(){func() {}, w.restart} {
		upset()
		result, err := w.agent.WaitJob(t.Context(), deviceName, "job")
		w.check(err)
		w.want(result, events.Exited, "one\ndone\n")
		jobs, err := w.agent.Jobs(t.Context(), deviceName)
		if err != nil || len(jobs) != 1 || jobs[0].ID != "job" || *jobs[0].Exit != 5 {
			t.Errorf("the list is %+v, %v", jobs, err)
		}
	}
	if runs := strings.Count(w.read("run"), "\n"); runs != 1 {
		t.Errorf("it ran %d times", runs)
	}
}

func TestJobsAreBoundedHeldAndCancellable(t *testing.T) {
	w := newWorld(t, anything+"max_jobs: 1\n")
	w.startJob(blocker("run"))
	pid := w.awaitBlocker("run")
	w.wantSpent(0, 2)
	w.wantRefusal(w.do("", events.Action{Argv: []string{"touch", "mark"}, Async: true}), events.CodeBusy)

	result, err := w.agent.CancelJob(t.Context(), deviceName, "job")
	w.check(err)
	w.want(result, events.Cancelled, "")
	w.awaitGone(pid)
	w.wantAbsent("mark")
	w.wantSpent(1, 0)
}

func TestStoppingTheDaemonSettlesItsJobs(t *testing.T) {
	w := newWorld(t, anything)
	w.startJob(blocker("run"))
	pid := w.awaitBlocker("run")
	w.restart()
	w.awaitGone(pid)
	result, err := w.agent.WaitJob(t.Context(), deviceName, "job")
	w.check(err)
	w.want(result, events.Cancelled, "")
	w.wantSpent(1, 0)
}

func TestRedactionComesBeforeTheLogAndTheHash(t *testing.T) {
	w := newWorld(t, anything+"redact: ['token=*']\n")
	w.write("notes", "a token=hunter2\n")
	w.startJob(argv("cat", "notes"))
	var followed strings.Builder
	w.followJob(func(text string) { followed.WriteString(text) })
	read := w.do("", events.Action{File: &events.FileOp{Verb: events.FileRead, Path: w.work + "/notes"}})
	if want := "a [REDACTED]\n"; followed.String() != want || read.Stdout != want {
		t.Errorf("followed %q and read %q", &followed, read.Stdout)
	}
	w.wantNowhere("hunter2", w.device.Dir, w.home.Dir)
}
