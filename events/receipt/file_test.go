package receipt_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"qalsh/events"
	"qalsh/events/identity"
	"qalsh/events/receipt"
	"qalsh/events/text"
)

// verifyFile trusts the key that the file names, so it is the weakest check that a user can make.
func verifyFile(data []byte) error {
	r, key, err := receipt.Parse(data)
	if err == nil {
		_, err = receipt.Verify(r, key)
	}
	return err
}

func crowdedFile(t *testing.T) []byte {
	t.Helper()
	return receipt.Marshal(logged(t, crowdedRun(), 4, 7), device.SignKey())
}

func document(t *testing.T, data []byte) map[string]any {
	t.Helper()
	var doc map[string]any
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if err := decoder.Decode(&doc); err != nil {
		t.Fatal(err)
	}
	return doc
}

func pretty(t *testing.T, doc map[string]any) []byte {
	t.Helper()
	data, err := json.MarshalIndent(doc, "", "\t")
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// Receipts outlive releases. If this fails, mend the code: never write the file again.
func TestAVersion1ReceiptStillVerifies(t *testing.T) {
	data, err := os.ReadFile("testdata/receipt-v1.json")
	if err != nil {
		t.Fatal(err)
	}
	r, key, err := receipt.Parse(data)
	if err != nil {
		t.Fatal(err)
	}
	result, err := receipt.Verify(r, key)
	if err != nil {
		t.Fatal(err)
	}
	const hash = "b60aec7bfbcdbacd100d79e2afc5c1c5b21812bea5babab7f4d4da3db8875dbf"
	if key != device.SignKey() || result.Transcript.String() != hash || result.Status != events.Stopped || result.Cost != 8 {
		t.Errorf("device %s, transcript %s, result %+v", key, result.Transcript, result)
	}
}

func TestAReceiptIsOneSafeReadableLine(t *testing.T) {
	line := string(crowdedFile(t))
	if !strings.HasPrefix(line, `{"req_id":"req-1",`) || strings.Contains(line, "\n") || !text.IsSanitised(line) {
		t.Errorf("got %q", line)
	}
	for _, want := range []string{`"stdout":"héllo\n"`, `a && b`, `<ESC>`, `"cost_cents":8`, `"tlog_proof":"c2sp.org/tlog-proof@v1\nindex 4\n`} {
		if !strings.Contains(line, want) {
			t.Errorf("no %s in %s", want, line)
		}
	}
}

func TestAReceiptSurvivesReformatting(t *testing.T) {
	for _, original := range []*events.Receipt{logged(t, crowdedRun(), 4, 7), logged(t, paidRun(), 0, 1)} {
		line := receipt.Marshal(original, device.SignKey())
		sorted := pretty(t, document(t, line))
		for name, data := range map[string][]byte{
			"as written":                    line,
			"with a newline":                append(slices.Clone(line), '\n'),
			"sorted, indented and escaped":  sorted,
			"saved with a BOM and in CRLFs": []byte("\uFEFF" + strings.ReplaceAll(string(sorted)+"\n", "\n", "\r\n")),
		} {
			r, key, err := receipt.Parse(data)
			if err != nil || key != device.SignKey() || !reflect.DeepEqual(r, original) {
				t.Errorf("%s: got %+v, %v", name, r, err)
			}
		}
	}
}

// edits returns values that differ from v, some by very little.
func edits(v any) []any {
	all := []any{nil, "", json.Number("0"), false, []any{}, map[string]any{}}
	switch v := v.(type) {
	case string:
		all = append(all, v+" ", v+"\n", strings.ToUpper(v), strings.Replace(v, "0", "1", 1))
		if v != "" {
			all = append(all, v[1:], v[:len(v)-1])
		}
	case json.Number:
		all = append(all, "1"+v, v+".5", string(v))
	case bool:
		all = append(all, !v)
	case nil:
		all = append(all, json.Number("1"))
	case []any:
		all = append(all, v[1:], append(slices.Clone(v), ""))
		for i := range v {
			for _, edit := range edits(v[i]) {
				all = append(all, slices.Replace(slices.Clone(v), i, i+1, edit))
			}
		}
	case map[string]any:
		with := func(key string, value any) map[string]any {
			edited := maps.Clone(v)
			edited[key] = value
			return edited
		}
		all = append(all, with("paid", true))
		for key, value := range v {
			without, miscased := maps.Clone(v), with(strings.ToUpper(key), value)
			delete(without, key)
			delete(miscased, key)
			all = append(all, without, miscased)
			for _, edit := range edits(value) {
				all = append(all, with(key, edit))
			}
		}
	}
	return slices.DeleteFunc(all, func(edit any) bool { return reflect.DeepEqual(edit, v) })
}

func TestEditingAnyFieldFails(t *testing.T) {
	for _, line := range [][]byte{crowdedFile(t), receipt.Marshal(logged(t, paidRun(), 1, 2), device.SignKey())} {
		all := edits(document(t, line))
		if err := verifyFile(line); err != nil || len(all) < 400 {
			t.Fatalf("%d edits of a receipt that gives %v", len(all), err)
		}
		for _, edited := range all {
			data, err := json.Marshal(edited)
			if err != nil {
				t.Fatal(err)
			}
			if verifyFile(data) == nil {
				t.Errorf("verified %s", data)
			}
		}
	}
}

func TestChangingAnyByteFails(t *testing.T) {
	line := receipt.Marshal(logged(t, paidRun(), 4, 7), device.SignKey())
	for i := range line {
		changed := slices.Clone(line)
		changed[i]++
		if verifyFile(changed) == nil {
			t.Errorf("verified with byte %d changed: %s", i, changed)
		}
	}
}

func TestParseRefusesWhatReadersWouldSeeDifferently(t *testing.T) {
	line := string(crowdedFile(t))
	for _, edit := range []struct{ old, new, want string }{
		{`"stdout":`, `"stdout":"forged","stdout":`, ".transcript.stdout does not agree"},
		{`"cost_cents":8`, `"cost_cents":8,"cost_cents":8`, ".transcript.cost_cents is repeated"},
		{`"cost_cents":8`, `"cost_cents":0,"Cost_Cents":8`, ".transcript.cost_cents does not agree"},
		{`"stdout":`, `"ſtdout":`, "does not belong"},
		{`"exit":null,`, ``, ".transcript.exit is missing"},
		{`"salt":`, `"\u001b[2J":1,"salt":`, `\x1b[2J`},
		{`00.0015Z`, `00.0015009Z`, ".transcript.received"},
		{`12:00:00Z`, `13:00:00+01:00`, ".time"},
		{`2026-01-01T12:00:00Z`, `9999-12-31T23:00:00-05:00`, "altered"},
		{`index 4`, `index 04`, ".tlog_proof"},
		{`index 4`, `extra AA==\nindex 4`, ".tlog_proof"},
		{`index 4`, `index 9223372036854775808`, "tlog_proof is damaged"},
		{"\uFFFD", "\xff", "UTF-8"},
		{`"receipt_version":1`, `"receipt_version":2`, "upgrade qalsh"},
		{`"receipt_version":1`, `"receipt_version":2,"transcript":7`, "upgrade qalsh"},
		{line, line + line, "not a receipt"},
		{line, line[:len(line)/2], "damaged"},
		{line, "", "not a receipt"},
		{line, `{"req_id":"req-1","status":"EXITED"}`, "`qalsh receipt ID`"},
		{line, strings.Repeat("[", 1e6), "not a receipt"},
	} {
		r, key, err := receipt.Parse([]byte(strings.Replace(line, edit.old, edit.new, 1)))
		wantError(t, fmt.Sprintf("%.60q", edit.new), err, edit.want)
		if err != nil && (r != nil || key != identity.Key{} || !text.IsSanitised(err.Error())) {
			t.Errorf("%.60q: got %v, %v, %q", edit.new, r, key, err)
		}
	}
}
