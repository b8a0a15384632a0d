package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"qalsh/bus/client"
	"qalsh/cmd/qalsh/device"
	"qalsh/events"
	"qalsh/events/fleet"
	"qalsh/events/identity"
	"qalsh/events/receipt"
	"qalsh/stages/anchors"
	"qalsh/stages/anchors/evm"
)

// defineCosigner gives the named commands, and their subcommands, the flag --cosigner.
func (c *cli) defineCosigner(root *cobra.Command, names ...string) {
	for _, cmd := range root.Commands() {
		if !slices.Contains(names, cmd.Name()) {
			continue
		}
		cmd.PersistentFlags().Func("cosigner", "show nothing unless the witness with this `VKEY` has cosigned the receipt; may be repeated", func(vkey string) error {
			c.cosigners = append(c.cosigners, vkey)
			_, err := receipt.ParseWitness(vkey)
			return err
		})
	}
}

// checkCosigners applies --cosigner to a receipt that has verified.
func (c *cli) checkCosigners(anchor *events.Anchor) error {
	if missing := receipt.Trust(anchor, c.cosigners...); len(missing) > 0 {
		return fmt.Errorf("the receipt lacks the cosignature of %s", strings.Join(missing, " and "))
	}
	return nil
}

func (c *cli) warnOfAnchors(result *events.Result) {
	if result.Anchor == nil {
		return
	}
	for _, warning := range result.Anchor.Warnings() {
		c.say("%s", warning)
	}
}

// anchorVerdict is what `verify` can say of one anchoring.
type anchorVerdict struct {
	Name    string `json:"name"`
	Witness string `json:"witness,omitempty"`
	*events.ChainAnchor
	// Checked is set for a cosigner that the user pinned or named, and for a transaction that was read back.
	Checked bool `json:"checked"`
}

// judgeAnchors reads each of a verified receipt's transactions back from the chains at the
// user's addresses, if there are any, and marks what is trusted. An error fails the receipt.
func (c *cli) judgeAnchors(ctx context.Context, r *events.Receipt, key identity.Key, anchor *events.Anchor) ([]anchorVerdict, error) {
	if err := c.checkCosigners(anchor); err != nil {
		return nil, err
	}
	if len(anchor.Cosigners) > 0 {
		receipt.Trust(anchor, pinnedCosigners()...)
	}
	var chains []anchors.Spec
	for _, address := range c.chainURLs {
		chains = append(chains, anchors.Spec{URL: address})
	}
	var verdicts []anchorVerdict
	notAsked := errors.New("the receipt names no transaction")
	for i := range r.Anchors {
		a := &r.Anchors[i]
		verdict := anchorVerdict{Name: a.Name, Witness: a.Witness, Checked: slices.Contains(anchor.Trusted, a.Witness)}
		if a.Chain != nil {
			verdict.ChainAnchor = new(*a.Chain)
			switch found, err := anchors.Recheck(ctx, chains, key, a); {
			case errors.Is(err, anchors.ErrNotAsked):
				notAsked = err
			case err != nil:
				return nil, fmt.Errorf("anchor %s: %w", a.Name, err)
			default:
				verdict.Checked, verdict.Block = true, found.Block
				anchor.AnchorTx, anchor.TxChecked = &a.Chain.Tx, &verdict.Checked
			}
		}
		verdicts = append(verdicts, verdict)
	}
	if len(chains) > 0 && (anchor.TxChecked == nil || !*anchor.TxChecked) {
		return nil, fmt.Errorf("--chain: %w", notAsked)
	}
	return verdicts, nil
}

// pinnedCosigners are those in the settings of the home's agents, and the hubs that the home has pinned. What cannot be read pins nothing.
func pinnedCosigners() (vkeys []string) {
	home, err := identity.DefaultHome()
	if err != nil {
		return nil
	}
	hubs := map[identity.Public]bool{}
	agents, _ := home.Names(identity.Agent)
	for _, agent := range agents {
		if caller, err := client.Open(client.Options{Home: home, Agent: agent}); err == nil {
			vkeys = append(vkeys, caller.Settings().Cosigners...)
			caller.Close()
		}
		pins, _ := home.Pins(agent)
		for _, pin := range pins {
			if pin.Via != nil {
				hubs[pin.Via.Hub] = true
			}
		}
	}
	for _, role := range []identity.Role{identity.Agent, identity.Device, identity.Owner} {
		names, _ := home.Names(role)
		for _, name := range names {
			if membership, err := fleet.LoadMembership(home, role, name); err == nil {
				hubs[membership.Hub.Keys] = true
			}
		}
	}
	for hub := range hubs {
		vkeys = append(vkeys, receipt.WitnessKey(fleet.WitnessName(hub), hub.Sign))
	}
	return vkeys
}

func stateText(state events.AnchorState, verdicts []anchorVerdict) string {
	if state == events.AnchorDone && !slices.ContainsFunc(verdicts, func(v anchorVerdict) bool { return v.Checked }) {
		return "anchored by the file's own word"
	}
	return string(state)
}

func anchorRows(verdicts []anchorVerdict, awaited []events.Awaited) (rows [][]string) {
	for _, v := range verdicts {
		switch {
		case v.ChainAnchor == nil && v.Checked:
			rows = append(rows, []string{"witness", v.Witness + ", trusted"})
		case v.ChainAnchor == nil:
			rows = append(rows, []string{"witness", v.Witness + ", not trusted: only the file names this key; give --cosigner"})
		case v.Checked:
			rows = append(rows, []string{"chain", fmt.Sprintf("%d, transaction %s, read back from block %d", v.ChainID, v.Tx, v.Block)})
		default:
			rows = append(rows, []string{"chain", fmt.Sprintf("%d, transaction %s, not checked: give --chain URL", v.ChainID, v.Tx)})
		}
	}
	for _, a := range awaited {
		rows = append(rows, []string{string(a.State), strings.TrimSuffix(a.Name+": "+a.Reason, ": ")})
	}
	return rows
}

func (c *cli) anchorsCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "anchors DEVICE",
		Short: "Print what a witness must register, and the accounts to fund",
		Long: `Print the origin and verifier key of a device's log, which a witness's operator must register, and each
anchor in its policy: a witness's key, or the account that pays a chain's fees. It contacts nobody.`,
		Example:           "  qalsh anchors devbox",
		Args:              operands(1, 1),
		ValidArgsFunction: completeDevice,
		RunE:              c.run(func(_ context.Context, args []string) error { return c.describeAnchors(args[0]) }),
	}
}

func (c *cli) describeAnchors(name string) error {
	self, err := c.home.Load(identity.Device, name)
	if err != nil {
		return err
	}
	type entry struct {
		Name    string `json:"name"`
		Witness string `json:"witness,omitempty"`
		Account string `json:"account,omitempty"`
	}
	origin, vkey := receipt.LogKey(self.SignKey())
	rows, entries := [][]string{{"origin", origin}, {"vkey", vkey}}, []entry{}
	version := device.LoadPolicy(c.home, name)
	var specs []anchors.Spec
	if err = version.Err; err == nil {
		specs = version.Policy.Anchors
	}
	for _, spec := range specs {
		if spec.Key != "" {
			rows, entries = append(rows, []string{"witness", spec.Key}), append(entries, entry{Name: spec.Name, Witness: spec.Key})
		} else if account, failure := evm.ReadAccount(spec.KeyFile); failure != nil {
			err = errors.Join(err, failure)
		} else {
			rows = append(rows, []string{"chain", spec.Name + ", paid from " + account.Address()})
			entries = append(entries, entry{Name: spec.Name, Account: account.Address()})
		}
	}
	if c.json {
		c.printJSON(struct {
			Origin  string  `json:"origin"`
			VKey    string  `json:"vkey"`
			Anchors []entry `json:"anchors"`
		}{origin, vkey, entries})
	} else {
		c.printTable(rows)
	}
	return err
}
