package codec_test

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"qalsh/events/codec"
)

type sample struct {
	Name  string   `json:"name"`
	Count int64    `json:"count"`
	Exit  *int64   `json:"exit"`
	On    bool     `json:"on"`
	Data  []byte   `json:"data"`
	Words []string `json:"words"`
	Parts []sample `json:"parts"`
}

func full() *sample {
	return &sample{Name: "a\xff", Count: -300, Exit: new(int64(0)), On: true, Data: []byte{1}, Words: []string{"", "b"}, Parts: []sample{{Count: 1 << 40}}}
}

func unhex(t *testing.T, digits string) []byte {
	t.Helper()
	data, err := hex.DecodeString(strings.ReplaceAll(digits, " ", ""))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// Hashes and signatures rest on these bytes, which follow from the msgpack specification.
func TestTheEncodingIsFixed(t *testing.T) {
	want := unhex(t, "87 a46e616d65 a261ff a5636f756e74 d1fed4 a465786974 00 a26f6e c3 a464617461 c40101"+
		"a5776f726473 92a0a162 a57061727473 91 81 a5636f756e74 cf0000010000000000")
	if got := codec.Encode(full()); !bytes.Equal(got, want) {
		t.Errorf("got  %x\nwant %x", got, want)
	}
	decoded, err := codec.Decode[sample](want)
	clear(want) // the result must not share it
	if err != nil || !reflect.DeepEqual(decoded, full()) {
		t.Errorf("decoded %+v, %v", decoded, err)
	}
}

func TestEmptyFieldsLeaveNoTrace(t *testing.T) {
	type older struct {
		Name string `json:"name"`
	}
	old := codec.Encode(&older{Name: "a"})
	if got := codec.Encode(&sample{Name: "a", Data: []byte{}, Words: []string{}}); !bytes.Equal(got, old) {
		t.Errorf("got %x, want %x", got, old)
	}
	if got, err := codec.Decode[older](codec.Encode(full())); err != nil || got.Name != full().Name {
		t.Errorf("an older reader got %+v, %v", got, err)
	}
}

// list is a map whose one key holds an array of count copies of item.
func list(key string, count int, item byte) []byte {
	head := append([]byte{0x81, 0xa0 + byte(len(key))}, key...)
	return append(binary.BigEndian.AppendUint32(append(head, 0xdd), uint32(count)), bytes.Repeat([]byte{item}, count)...)
}

// nested is a map whose unknown key holds arrays, so that the whole is depth deep.
func nested(depth int) []byte {
	return slices.Concat([]byte{0x81, 0xa1, 'x'}, bytes.Repeat([]byte{0x91}, depth-1), []byte{1})
}

func TestHostileMessagesAreRefusedCheaply(t *testing.T) {
	for want, messages := range map[string][][]byte{
		"ends inside a value": {
			nil, unhex(t, "81 a464617461 c6ffffffff"), unhex(t, "81 a46e616d65 dbffffffff"),
			unhex(t, "81 a57061727473 ddffffffff"), unhex(t, "dfffffffff"), unhex(t, "dd00"),
		},
		"follow the value": {unhex(t, "80 00")},
		"nests deeper":     {nested(codec.MaxDepth + 1), nested(1 << 20)},
		"values":           {list("words", codec.MaxValues-2, 0xa0)},
		"maps and arrays":  {list("parts", codec.MaxContainers-1, 0x80), list("parts", codec.MaxContainers-1, 0xc0)},
		"is not used": {
			unhex(t, "c1"), unhex(t, "81 a178 cb0000000000000000"), unhex(t, "81 a178 d6ff00000000"), unhex(t, "81 a178 c9ffffffff00"),
		},
		"malformed message": {unhex(t, "81 a5636f756e74 a161"), unhex(t, "81 01 01"), unhex(t, "a161")},
	} {
		for _, message := range messages {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			got, err := codec.Decode[sample](message)
			runtime.ReadMemStats(&after)
			if got != nil || err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%.20x: got %v, want %q", message, err, want)
			}
			if spent := after.TotalAlloc - before.TotalAlloc; spent > 1<<20 {
				t.Errorf("%.20x allocated %d bytes", message, spent)
			}
		}
	}
}

func TestMessagesAtTheLimitsPass(t *testing.T) {
	for _, message := range [][]byte{nested(codec.MaxDepth), list("words", codec.MaxValues-3, 0xa0), list("parts", codec.MaxContainers-2, 0x80)} {
		if _, err := codec.Decode[sample](message); err != nil {
			t.Errorf("%.20x: %v", message, err)
		}
	}
}

func TestDamagedMessagesFailOrSettle(t *testing.T) {
	sound := codec.Encode(full())
	for cut := range sound {
		if _, err := codec.Decode[sample](sound[:cut]); err == nil {
			t.Errorf("decoded the first %d bytes", cut)
		}
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 20_000 {
		damaged := slices.Clone(sound)
		for range 1 + random.IntN(3) {
			damaged[random.IntN(len(damaged))] = byte(random.Uint32())
		}
		first, err := codec.Decode[sample](damaged)
		if err != nil {
			continue
		}
		// However it was spelt, what was read has one encoding.
		canonical := codec.Encode(first)
		if second, err := codec.Decode[sample](canonical); err != nil || !bytes.Equal(codec.Encode(second), canonical) {
			t.Fatalf("%x does not settle: %v", damaged, err)
		}
	}
}

func TestHex(t *testing.T) {
	var got [2]byte
	if data := codec.HexToJSON([]byte{0x0a, 0xff}); string(data) != `"0aff"` || codec.HexFromJSON(got[:], data) != nil || got != [2]byte{0x0a, 0xff} {
		t.Errorf("%s read as %x", data, got)
	}
	for _, bad := range []string{`"0a"`, `"0aff00"`, `"0afg"`, `""`, `null`, `1234`, `"0aff`} {
		if codec.HexFromJSON(got[:], []byte(bad)) == nil {
			t.Errorf("read %s", bad)
		}
	}
}
