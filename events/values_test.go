package events_test

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"qalsh/events"
	"qalsh/events/codec"
	"qalsh/events/identity"
)

var (
	caller = identity.FromSeed(identity.Key{1})
	device = identity.FromSeed(identity.Key{2})
)

const noon events.Time = 1_767_268_800_000_000 // 2026-01-01T12:00:00Z

// Logs and receipts outlive releases. If this fails, mend the code, not the hash.
func TestATranscriptsHashIsFixed(t *testing.T) {
	action := events.Action{Argv: []string{"echo", "hi"}}
	transcript := events.Transcript{
		Version: 1, Action: action, CallerName: "worker", DeviceName: "devbox", Received: noon + 1,
		Request: events.Sign(caller, events.Header{
			Version: 1, ID: "a", Caller: caller.SignKey(), Device: device.SignKey(), Time: noon, MaxCents: 100, Shown: events.HashOf(&action),
		}),
		Price: events.Price{Flat: 1, Limit: 30_000}, Held: 2,
		Outcome: events.Outcome{Status: events.Exited, Exit: new(int64(0)), Duration: 2, Cost: 1},
		Output:  events.Output{Stdout: "hi\n"}, Salt: identity.Key{3},
	}
	const want = "e43f0cf91c0f53c528efde7de2b3ff99b6c06d2bf1bce094ef8261abb8964c7d"
	decoded, err := codec.Decode[events.Transcript](codec.Encode(&transcript))
	if got := transcript.Hash(); got.String() != want || err != nil || !reflect.DeepEqual(*decoded, transcript) {
		t.Errorf("hash %s; decoded %+v, %v", got, decoded, err)
	}
}

// Empty statements of every kind encode alike, so only their labels tell them apart.
func TestASignatureServesOneKindOfStatement(t *testing.T) {
	key := caller.SignKey()
	for signed, signature := range map[string][]byte{
		"request": events.Sign(caller, events.Header{}).Signature,
		"quote":   events.Sign(caller, events.Quote{}).Signature,
		"voucher": events.Sign(caller, events.Voucher{}).Signature,
		"claim":   events.Sign(caller, events.Claim{}).Signature,
	} {
		for offered, check := range map[string]func(identity.Key) bool{
			"request": (&events.Signed[events.Header]{Signature: signature}).SignedBy,
			"quote":   (&events.Signed[events.Quote]{Signature: signature}).SignedBy,
			"voucher": (&events.Signed[events.Voucher]{Signature: signature}).SignedBy,
			"claim":   (&events.Signed[events.Claim]{Signature: signature}).SignedBy,
		} {
			if check(key) != (signed == offered) || check(device.SignKey()) {
				t.Errorf("a %s's signature offered for a %s is misjudged", signed, offered)
			}
		}
		if !key.Verify([]byte("qalsh v1 "+signed+"\x00\x80"), signature) {
			t.Errorf("a %s is not signed as its label, a NUL and its encoding", signed)
		}
	}
}

// Go's maps have no order, and two fields of one name would hide one from the hash.
func TestEveryMessageHasOneEncoding(t *testing.T) {
	seen := map[reflect.Type]bool{}
	var walk func(reflect.Type)
	walk = func(typ reflect.Type) {
		if seen[typ] {
			return
		}
		seen[typ] = true
		switch typ.Kind() {
		case reflect.Bool, reflect.Int64, reflect.Uint64, reflect.Uint8, reflect.String:
		case reflect.Pointer, reflect.Slice, reflect.Array:
			walk(typ.Elem())
		case reflect.Struct:
			names := map[string]bool{}
			for _, field := range reflect.VisibleFields(typ) {
				name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
				if !field.Anonymous && (name == "" || names[name]) {
					t.Errorf("%s.%s needs a JSON name of its own", typ, field.Name)
				}
				names[name] = true
				walk(field.Type)
			}
		default:
			t.Errorf("%s has no fixed encoding", typ)
		}
	}
	for _, typ := range []reflect.Type{reflect.TypeFor[events.Call](), reflect.TypeFor[events.Reply](), reflect.TypeFor[events.Record]()} {
		walk(typ)
	}
}

func TestTimeIsRFC3339InUTC(t *testing.T) {
	data, err := json.Marshal(noon + 1)
	var read events.Time
	if err != nil || string(data) != `"2026-01-01T12:00:00.000001Z"` || json.Unmarshal(data, &read) != nil || read != noon+1 {
		t.Errorf("%s read as %d: %v", data, read, err)
	}
}

func TestExitStatus(t *testing.T) {
	for want, outcomes := range map[int][]events.Outcome{
		0:   {{Status: events.Exited, Exit: new(int64(0))}, {Status: events.Running}, {Status: events.Pending}},
		7:   {{Status: events.Exited, Exit: new(int64(7))}},
		124: {{Status: events.TimedOut}},
		125: {{Status: events.OutputCap}},
		126: {{Status: events.Refused}, {Status: events.Stopped}},
		130: {{Status: events.Cancelled}},
		137: {{Status: events.Signalled, Signal: 9}},
		255: {{Status: events.Unknown}, {}, {Status: events.Exited}, {Status: events.Exited, Exit: new(int64(256))}},
	} {
		for _, outcome := range outcomes {
			if got := outcome.ExitStatus(); got != want {
				t.Errorf("%+v exits %d, want %d", outcome, got, want)
			}
		}
	}
}
