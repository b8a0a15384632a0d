package receipt_test

import (
	"math"
	"reflect"
	"strings"
	"testing"

	"qalsh/events"
	"qalsh/events/receipt"
	"qalsh/events/text"
)

type transcript = events.Transcript

func ended(t *transcript, status events.Status) { t.Status, t.Exit = status, nil }

func refused(t *transcript, stage events.Stage, code events.Code) {
	ended(t, events.Refused)
	t.Refusal, t.Cost, t.Held = events.Refuse(stage, code, "no"), 0, 0
}

func ceiling(t *transcript, cents int64) {
	t.Request.Body.MaxCents = cents
	resign(t)
}

func misaddressed(t *transcript) {
	t.Request.Body.Device = stranger.SignKey()
	resign(t)
}

func TestHonestTranscriptsPass(t *testing.T) {
	for name, change := range map[string]func(*transcript){
		"paid":          func(*transcript) {},
		"crowded":       func(t *transcript) { *t = *crowdedRun() },
		"free":          func(t *transcript) { t.Price, t.Held, t.Cost = events.Price{}, 0, 0 },
		"not installed": func(t *transcript) { t.Exit, t.Cost = new(int64(127)), 0 },
		"ran to 127":    func(t *transcript) { t.Exit = new(int64(127)) },
		"signalled":     func(t *transcript) { ended(t, events.Signalled); t.Signal = 9 },
		"capped":        func(t *transcript) { ended(t, events.OutputCap) },
		"past its limit": func(t *transcript) {
			ended(t, events.TimedOut)
			t.Duration, t.Cost = 12_000, 32
		},
		"cancelled as it ran":   func(t *transcript) { ended(t, events.Cancelled) },
		"cancelled unstarted":   func(t *transcript) { ended(t, events.Cancelled); t.Duration, t.Cost, t.Held = 0, 0, 0 },
		"unknown":               func(t *transcript) { ended(t, events.Unknown); t.Cost = 0 },
		"refused after a hold":  func(t *transcript) { refused(t, events.StageRun, events.CodeBusy); t.Held = 37 },
		"a negative ceiling":    func(t *transcript) { refused(t, events.StageQuote, events.CodeOverCeiling); ceiling(t, math.MinInt64) },
		"a boundless ceiling":   func(t *transcript) { ceiling(t, math.MaxInt64) },
		"misaddressed":          func(t *transcript) { refused(t, events.StageAuth, events.CodeWrongDevice); misaddressed(t) },
		"misaddressed, and off": func(t *transcript) { refused(t, events.StageAuth, events.CodeDisabled); misaddressed(t) },
	} {
		run := paidRun()
		change(run)
		wantError(t, name, receipt.CheckTranscript(run, device.SignKey()), "")
	}
}

func TestLyingTranscriptsFail(t *testing.T) {
	for want, changes := range map[string][]func(*transcript){
		"format version": {
			func(t *transcript) { t.Version++ },
			func(t *transcript) { t.Request.Body.Version++; resign(t) },
		},
		"not a valid id": {func(t *transcript) { t.Request.Body.ID = "\x1b[2J"; resign(t) }},
		"not signed by its caller": {
			func(t *transcript) { t.Request.Body.MaxCents++ },
			func(t *transcript) { t.Request.Signature = nil },
			func(t *transcript) { t.Request = events.Sign(device, t.Request.Body) },
		},
		"action is not the one": {func(t *transcript) { t.Action.Argv[1] = "bye" }},
		"addressed to device": {
			misaddressed,
			func(t *transcript) { refused(t, events.StageWhitelist, events.CodeWrongDevice); misaddressed(t) },
		},
		"in the year": {
			func(t *transcript) { t.Received = math.MaxInt64 },
			func(t *transcript) { t.Approval = &events.Approval{At: math.MinInt64} },
		},
		"not one in which a request ends": {
			func(t *transcript) { ended(t, events.Running) },
			func(t *transcript) { ended(t, events.Pending) },
			func(t *transcript) { ended(t, "") },
		},
		"exit status does not agree": {
			func(t *transcript) { t.Exit = nil },
			func(t *transcript) { t.Exit = new(int64(256)) },
			func(t *transcript) { t.Exit = new(int64(-1)) },
			func(t *transcript) { t.Status = events.TimedOut },
		},
		"signal does not agree": {
			func(t *transcript) { t.Signal = 9 },
			func(t *transcript) { ended(t, events.Signalled) },
			func(t *transcript) { ended(t, events.Signalled); t.Signal = 128 },
		},
		"refusal does not agree": {
			func(t *transcript) { t.Refusal = &events.Refusal{} },
			func(t *transcript) { ended(t, events.Refused); misaddressed(t) },
			func(t *transcript) { ended(t, events.Stopped) },
		},
		"negative": {
			func(t *transcript) { t.Cost = -8 },
			func(t *transcript) { t.Held, t.Cost = -1, 0 },
			func(t *transcript) { t.Price.Flat, t.Cost = -1, 5 },
			func(t *transcript) { t.Duration, t.Cost = -1, 2 },
			func(t *transcript) { t.Dropped = -1 },
		},
		"which is free": {
			func(t *transcript) { refused(t, events.StageRun, events.CodeBusy); t.Held, t.Cost = 37, 8 },
			func(t *transcript) { ended(t, events.Unknown) },
		},
		"price comes to 8": {
			func(t *transcript) { t.Cost = 9 },
			func(t *transcript) { t.Cost = 7 },
		},
		"above its hold": {func(t *transcript) { t.Held = 7 }},
		"above the caller's ceiling": {
			func(t *transcript) { ceiling(t, 36) },
			func(t *transcript) { ceiling(t, -1) },
			func(t *transcript) { ceiling(t, math.MaxInt64); t.Held = events.MaxCents + 1 },
		},
	} {
		for _, change := range changes {
			run := paidRun()
			change(run)
			wantError(t, "lie", receipt.CheckTranscript(run, device.SignKey()), want)
		}
	}
}

func TestOnlyTheActionMayBeUnsanitised(t *testing.T) {
	run := crowdedRun()
	eachString(reflect.ValueOf(run), "", func(path string, field reflect.Value) {
		original := field.String()
		for _, poison := range []string{"\x1b]0;x\a", "\r", "\u202e"} {
			field.SetString(original + poison)
			resign(run)
			err := receipt.CheckTranscript(run, device.SignKey())
			if callers := strings.HasPrefix(path, ".Action."); (err == nil) != callers {
				t.Errorf("%s with %q: %v", path, poison, err)
			}
			if err != nil && !text.IsSanitised(err.Error()) {
				t.Errorf("%s: the error repeats the poison: %q", path, err)
			}
		}
		field.SetString(original)
	})
}
