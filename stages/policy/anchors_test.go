package policy

import (
	"slices"
	"strings"
	"testing"
	"time"

	"qalsh/events/identity"
	"qalsh/events/receipt"
	"qalsh/stages/anchors"
)

func TestAnchors(t *testing.T) {
	vkey := receipt.WitnessKey("witness.test/w", identity.Key{1})
	source := oneRule + "\nanchors:\n- {witness: https://w.test/a, key: " + vkey + "}\n- {evm: https://rpc.test, key_file: /srv/none/key}\n" +
		"- {evm: http://127.0.0.1:1, key_file: /srv/none/b, name: b, wait: false, timeout_s: 5, interval_s: 600, confirmations: 3, max_fee_gwei_per_day: 7}\n"
	checkSchema(t, []byte(strings.ReplaceAll(strings.ReplaceAll(source, ": http", ": 'http"), ", key", "', key")))
	p := load(t, source)
	want := []anchors.Spec{
		{Name: "witness.test/w", URL: "https://w.test/a", Key: vkey, Wait: true, Timeout: 10 * time.Second},
		{Name: "evm", URL: "https://rpc.test", KeyFile: "/srv/none/key", Wait: true, Timeout: 30 * time.Second, Confirmations: 1, GweiPerDay: 10_000_000},
		{Name: "b", URL: "http://127.0.0.1:1", KeyFile: "/srv/none/b", Timeout: 5 * time.Second, Interval: 10 * time.Minute, Confirmations: 3, GweiPerDay: 7},
	}
	if !slices.Equal(p.Anchors, want) {
		t.Errorf("got %+v", p.Anchors)
	}
	if !slices.Contains(p.Confinement().Hidden, "/srv/none/key") || !slices.Contains(p.Scope("a").Hidden, "/srv/none/b") {
		t.Errorf("hidden: %v", p.Confinement().Hidden)
	}
	if !slices.ContainsFunc(p.Check(), func(f Finding) bool { return f.Rule == "anchors" && strings.Contains(f.Message, "/srv/none/key") }) {
		t.Errorf("no finding for a missing key: %v", p.Check())
	}
}

func TestBadAnchorsRepeatNoSecret(t *testing.T) {
	const chain = "{evm: https://SECRET.test/SECRET?k=SECRET, key_file: /k"
	for entries, want := range map[string]string{
		"[https://rpc.test/SECRET]":                     "an anchor is",
		"https://rpc.test/SECRET":                       "a list",
		"{evm: https://rpc.test/SECRET}":                "a list",
		"[{evm: https://rpc.test/SECRET}]":              "an anchor is",
		"[{evm: wss://rpc.test/SECRET, key_file: /k}]":  "http or https",
		"[{evm: rpc.test/SECRET, key_file: /k}]":        "http or https",
		"[{evm: 'https://rpc.test', key_file: SECRET}]": "full path",
		"[" + chain + ", https://rpc.test/SECRET}]":     "unknown key",
		"[" + chain + ", wait: https://a.test/SECRET}]": "true or false",
		"[" + chain + "]":                               "not valid YAML",
		"[" + chain + ", name: ../x}]":                  "letters",
		"[" + chain + ", interval_s: 5}]":               "wait: false",
		"[" + chain + ", confirmations: 0}]":            "from 1",
		"[" + chain + "}, " + chain + "}]":              "two anchors",
	} {
		_, err := Parse(testPath, []byte(oneRule+"\nanchors: "+entries+"\n"), Host{})
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("%s: got %v, want %q", entries, err, want)
		}
	}
}
