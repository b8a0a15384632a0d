package daemon

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"qalsh/bus/client"
	"qalsh/events"
	"qalsh/test/rig"
)

const manualTouch = anything + "allowed_commands: [{argv: [touch], approval_mode: manual}]\n"

func TestTheKillSwitchAndRevokeStopWhatRunsAndWhatIsParked(t *testing.T) {
	for code, act := range map[events.Code]func(*world){
		events.CodeDisabled: func(w *world) { w.setPolicy(manualTouch + "enabled: false\n") },
		events.CodeRevoked:  func(w *world) { w.operate("revoke", deviceName, "agent") },
	} {
		t.Run(string(code), func(t *testing.T) {
			w := newWorld(t, manualTouch)
			running, parked := w.start("", blocker("run")), w.start("parked", argv("touch", "mark"))
			pid := w.awaitBlocker("run")
			w.awaitParked("parked")
			act(w)

			w.want(w.finish(running), events.Cancelled, "")
			w.wantRefusal(w.finish(parked), code)
			w.awaitGone(pid)
			if result, err := w.agent.Exec(t.Context(), deviceName, "mkdir", "mark"); err == nil {
				w.wantRefusal(result, code)
			}
			w.wantAbsent("mark")
		})
	}
}

func TestAnInvalidPolicyRefusesEverythingUntilItIsMended(t *testing.T) {
	w := newWorld(t, anything)
	w.setPolicy(anything + "alow_commands: []\n")
	result := w.do("", argv("touch", "mark"))
	w.wantRefusal(result, events.CodePolicyInvalid)
	if message := result.Refusal.Message; !strings.Contains(message, "6") || !strings.Contains(message, "allow_commands") {
		t.Errorf("the refusal names no line or likely key: %s", message)
	}
	w.wantAbsent("mark")
	w.setPolicy(anything)
	w.want(w.do("", argv("touch", "mark")), events.Exited, "")
	if changes := strings.Count(w.operate("audit", "--events", "--json"), `"event":"policy"`); changes != 3 {
		t.Errorf("the log has %d changes of policy, want 3", changes)
	}
}

func TestAParkedRequestAndItsApprovalSurviveRestarts(t *testing.T) {
	w := newWorld(t, manualTouch+"max_concurrent_operations: 1\n")
	call := w.start("parked", argv("touch", "mark"))
	w.awaitParked("parked")
	w.want(w.do("", argv("echo", "a slot is free")), events.Exited, "a slot is free\n")
	w.crash()
	w.awaitParked("parked")
	w.check(w.device.Stop())
	w.operate("approve", "--allow", "parked")
	w.wantAbsent("mark")
	w.check(w.device.Start())

	w.want(w.finish(call), events.Exited, "")
	stored, err := w.agent.Receipt("parked")
	w.check(err)
	if approval := stored.Transcript.Approval; approval == nil || approval.By != deviceName {
		t.Errorf("the receipt's approval is %+v", approval)
	}
	w.wantSpent(2, 0)
}

func TestAnApprovalCoversOneRequestUnderTodaysPolicy(t *testing.T) {
	w := newWorld(t, manualTouch)
	operator, err := w.pair("ops", "--operator").Operator(deviceName)
	w.check(err)
	decide := func(id string, allow bool, meanwhile func()) *events.Result {
		t.Helper()
		call := w.start(id, argv("touch", id))
		w.awaitParked(id)
		meanwhile()
		w.check(operator.Decide(t.Context(), id, allow))
		return w.finish(call)
	}
	w.want(decide("allowed", true, func() {}), events.Exited, "")
	if err := operator.Decide(t.Context(), "allowed", true); !errors.Is(err, client.ErrNotFound) {
		t.Errorf("a second approval gave %v", err)
	}
	w.wantRefusal(decide("denied", false, func() {}), events.CodeApprovalDenied)
	w.wantRefusal(decide("dearer", true, func() { w.setPolicy(strings.Replace(manualTouch, "cost_cents: 1", "cost_cents: 2", 1)) }), events.CodePolicyChanged)
	w.wantRefusal(decide("banned", true, func() { w.setPolicy(manualTouch + "deny_commands: ['touch banned']\n") }), events.CodeDenied)

	// What an operator has seen under an id can never become another request.
	result, err := w.pair("other").Do(t.Context(), client.Request{ID: "denied", Action: argv("touch", "denied")})
	w.check(err)
	w.wantRefusal(result, events.CodeIDReused)
	for _, name := range []string{"denied", "dearer", "banned"} {
		w.wantAbsent(name)
	}
	w.wantSpent(1, 0)
}

func TestParkedRequestsAreBoundedAndTimeOut(t *testing.T) {
	w := newWorld(t, manualTouch+"max_parked: 1\n")
	first := w.start("first", argv("touch", "mark"))
	w.awaitParked("first")
	w.wantRefusal(w.do("", argv("touch", "mark")), events.CodeBusy)
	first.Cancel()
	w.want(w.finish(first), events.Cancelled, "")

	w.setPolicy(manualTouch + "manual_timeout_s: 1\n")
	w.wantRefusal(w.do("", argv("touch", "mark")), events.CodeApprovalLapsed)
	w.wantAbsent("mark")
}

func TestNotifyTellsCommandsAndWebhooksButNoSecret(t *testing.T) {
	posted := make(chan string, 1)
	webhook := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		posted <- string(body)
	}))
	t.Cleanup(webhook.Close)
	w := newWorld(t, manualTouch)
	w.setPolicy(manualTouch + fmt.Sprintf("notify: [%q, [tee, %q]]\n", webhook.URL, w.work+"/notice"))
	w.start("parked", events.Action{Line: "TOKEN=hunter2 touch mark"})

	body := <-posted
	w.eventually("the command is told", func() bool { return w.read("notice") == body })
	var notice struct {
		ID      string `json:"req_id"`
		Command string `json:"command"`
	}
	w.check(json.Unmarshal([]byte(body), &notice))
	if notice.ID != "parked" || notice.Command != "TOKEN=*** touch mark" {
		t.Errorf("the notice is %s", body)
	}
	if list := w.operate("approve", "--list"); !strings.Contains(list, "hunter2") {
		t.Errorf("the approver does not see the real value: %s", list)
	}
}

func TestARevokedOperatorsInvitesAreWithdrawn(t *testing.T) {
	w := newWorld(t, anything)
	operator, err := w.pair("ops", "--operator").Operator(deviceName)
	w.check(err)
	token, err := operator.Invite(t.Context(), events.InviteOrder{Agent: "spare", Operator: true})
	w.check(err)
	w.operate("revoke", deviceName, "ops")
	if _, err := (rig.Home{Binary: binary, Dir: t.TempDir()}).Run("accept", token); err == nil || !strings.Contains(err.Error(), "withdrawn") {
		t.Errorf("accepting it gave %v", err)
	}
}
