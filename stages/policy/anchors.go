package policy

import (
	"path/filepath"
	"slices"
	"time"

	"qalsh/events/document"
	"qalsh/events/identity"
	"qalsh/events/receipt"
	"qalsh/stages/anchors"
	"qalsh/stages/anchors/endpoint"
)

const (
	defaultWitnessTimeout = 10 * time.Second
	defaultChainTimeout   = 30 * time.Second
	defaultChainName      = "evm"
	defaultGweiPerDay     = 10_000_000 // 0.01 ether

	mostAnchors        = 16
	mostAnchorTimeout  = time.Hour
	mostAnchorInterval = 24 * time.Hour
	mostConfirmations  = 1000
	mostGweiPerDay     = 1 << 50
)

var (
	witnessKeys = []string{"witness", "key", "wait", "timeout_s", "interval_s"}
	chainKeys   = []string{"evm", "key_file", "name", "wait", "timeout_s", "interval_s", "confirmations", "max_fee_gwei_per_day"}
)

// loadAnchors returns the key files, which commands must not reach. It reads none of them.
func (p *Policy) loadAnchors(list *document.Node) (keyFiles []string) {
	for i, item := range list.Items() {
		spec := loadAnchor(item)
		switch {
		case i == mostAnchors:
			item.Fail("a policy has at most %d anchors", mostAnchors)
			return nil
		case slices.ContainsFunc(p.Anchors, func(other anchors.Spec) bool { return other.Name == spec.Name }):
			item.Fail("two anchors are called %s: list a witness once, and give each chain its own `name`", document.Show(spec.Name))
		case spec.KeyFile != "":
			keyFiles = append(keyFiles, slices.Compact([]string{spec.KeyFile, resolved(spec.KeyFile)})...)
		}
		p.Anchors = append(p.Anchors, spec)
	}
	return keyFiles
}

func loadAnchor(item *document.Node) (spec anchors.Spec) {
	has := func(key string) bool {
		return item.Kind() == document.Mapping && slices.ContainsFunc(item.Pairs(), func(pair document.Pair) bool { return pair.Key.Word() == key })
	}
	var own fields
	switch {
	case has("witness") && has("key"):
		own = item.Fields(witnessKeys)
		spec = anchors.Spec{URL: loadAddress(own["witness"]), Key: own["key"].Text(""), Timeout: defaultWitnessTimeout}
		witness, err := receipt.ParseWitness(spec.Key)
		if err != nil {
			own["key"].Fail("%v", err)
		}
		spec.Name = witness.Name()
	case has("evm") && has("key_file"):
		own = item.Fields(chainKeys)
		spec = anchors.Spec{
			URL: loadAddress(own["evm"]), KeyFile: loadKeyFile(own["key_file"]), Name: own["name"].Text(defaultChainName), Timeout: defaultChainTimeout,
			Confirmations: own["confirmations"].Int(1, 1, mostConfirmations),
			GweiPerDay:    own["max_fee_gwei_per_day"].Int(defaultGweiPerDay, 0, mostGweiPerDay),
		}
		if identity.CheckName(identity.Device, spec.Name) != nil {
			own["name"].Fail("a chain's name is letters, digits, - and _")
		}
	default:
		item.Fail("an anchor is {witness: URL, key: VKEY} or {evm: URL, key_file: FILE}")
		return spec
	}
	spec.Wait = own["wait"].Bool(true)
	spec.Timeout = own["timeout_s"].Seconds(spec.Timeout, mostAnchorTimeout)
	if spec.Interval = own["interval_s"].Seconds(0, mostAnchorInterval); spec.Interval > 0 && spec.Wait {
		own["interval_s"].Fail("results would be held back for this long: add `wait: false`")
	}
	return spec
}

func loadAddress(node *document.Node) string {
	address := node.Text("")
	if err := endpoint.URL(address).Check(); err != nil {
		node.Fail("%v", err)
	}
	return address
}

// loadKeyFile does not repeat a bad value, which may be the key itself.
func loadKeyFile(node *document.Node) string {
	path := node.Text("")
	if !filepath.IsAbs(path) {
		node.Fail("key_file must be the full path, starting with /, of a file that holds the key")
	}
	return filepath.Clean(path)
}
