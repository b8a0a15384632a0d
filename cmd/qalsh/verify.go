package main

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"qalsh/bus/client"
	"qalsh/events"
	"qalsh/events/identity"
	"qalsh/events/receipt"
	"qalsh/events/text"
)

// trust is the reason to believe that a key is the device's.
type trust string

const (
	keyPinned  trust = "pinned"
	keyGiven   trust = "given"
	keyClaimed trust = "claimed"
)

func (c *cli) verifyCommand() *cobra.Command {
	var given []string
	cmd := &cobra.Command{
		Use:   "verify FILE",
		Short: "Verify a receipt or an export offline",
		Long: `Verify a receipt's signatures, its place in the device's log and its cost, offline. For a file from audit --export,
verify each request so, and that none is missing. FILE may be - for standard input.
The key that signed is compared with --key, or else with this home's pins. With neither, it is only the file's own claim.
So is a witness, unless it is this home's hub or --cosigner or an agent's settings name it, and a transaction,
unless --chain gives a node to ask.
Exits 1 if the file does not verify, and 4 if the key is not the one that was given or pinned.`,
		Example: `  qalsh receipt first | qalsh verify -
  qalsh verify first.json --key 5d41402abc4b2a76b9719d911017c592
  qalsh verify january.jsonl`,
		Args: operands(1, 1),
		RunE: c.runAnywhere(func(ctx context.Context, args []string) error { return c.verify(ctx, args[0], given) }),
	}
	cmd.Flags().StringArrayVar(&c.chainURLs, "chain", nil, "read the receipt's transaction back from the node at this `URL`; may be repeated")
	cmd.Flags().Func("key", "the device's signing `KEY` in hex, or its id as qalsh hosts shows it; repeat it for each device of an export", func(value string) error {
		given = append(given, strings.ToLower(value))
		var key identity.Key
		if _, err := hex.DecodeString(value); err != nil || len(value) != len(key.String()) && len(value) != len(key.Fingerprint()) {
			return errors.New("use the 64 hex digits of a signing key, or the 32 of a device's id")
		}
		return nil
	})
	return cmd
}

func (c *cli) verifyReceipt(ctx context.Context, data []byte, given []string) error {
	parsed, key, err := receipt.Parse(data)
	var result *events.Result
	if err == nil {
		result, err = receipt.Verify(parsed, key)
	}
	if err != nil {
		return c.checkFailed(exitCheckFailed, fmt.Errorf("the receipt does not verify: %w", err))
	}
	why, err := trustIn(key, result.Device, givenFor(key, given))
	if errors.Is(err, client.ErrKeyChanged) {
		return c.checkFailed(exitKeyChanged, err)
	}
	if err != nil {
		return err
	}
	verdicts, err := c.judgeAnchors(ctx, parsed, key, result.Anchor)
	if err != nil {
		return c.checkFailed(exitCheckFailed, err)
	}
	if c.json {
		c.printJSON(struct {
			OK       bool            `json:"ok"`
			Key      identity.Key    `json:"device_key"`
			DeviceID string          `json:"device_id"`
			Trust    trust           `json:"key_trust"`
			Anchors  []anchorVerdict `json:"anchors"`
			requestFields
		}{true, key, key.Fingerprint(), why, listOf(verdicts), fieldsOfRequest(&parsed.Transcript, result)})
		return nil
	}
	t := &parsed.Transcript
	c.printTable(append([][]string{
		{"receipt", result.ID + " verified"},
		{"signed by", fmt.Sprintf("%s, id %s", text.Quote(result.Device), key.Fingerprint())},
		{"key", why.explain()},
		{"caller", fmt.Sprintf("%s, id %s", text.Quote(t.CallerName), t.Request.Body.Caller.Fingerprint())},
		{"time", clock(t.Received)},
		{"command", t.Action.String()},
		{"result", statusText(result.Status, result.Exit) + ", cost " + cents(result.Cost)},
		{"log", fmt.Sprintf("leaf %d of %d, %s", result.Anchor.Index, result.Anchor.TreeSize, stateText(result.Anchor.State, verdicts))},
	}, anchorRows(verdicts, parsed.Awaited)...))
	return nil
}

func (t trust) explain() string {
	switch t {
	case keyPinned:
		return "pinned in this home"
	case keyGiven:
		return "the one given with --key"
	default:
		return "only the file's own claim: compare the id with the device's, or give --key"
	}
}

// trustIn compares the key that signed for a device with the given one, or else with those that the home knows by that name.
func trustIn(key identity.Key, device, given string) (trust, error) {
	if given == key.String() || given == key.Fingerprint() {
		return keyGiven, nil
	}
	if given != "" {
		return "", fmt.Errorf("%w: the receipt is signed by id %s, and --key is %s", client.ErrKeyChanged, key.Fingerprint(), given)
	}
	known, err := knownKeys(device)
	for _, pinned := range known {
		if pinned == key {
			return keyPinned, nil
		}
	}
	if err != nil || len(known) == 0 {
		return keyClaimed, err
	}
	return "", fmt.Errorf("%w: the receipt is signed by id %s, and this home knows %s as id %s; if it is another device of that name, give its id with --key",
		client.ErrKeyChanged, key.Fingerprint(), device, known[0].Fingerprint())
}

// knownKeys returns the keys that the home, if there is one, has under a device's name.
func knownKeys(device string) (keys []identity.Key, err error) {
	home, noHome := identity.DefaultHome()
	if noHome != nil || identity.CheckName(identity.Device, device) != nil {
		return nil, nil
	}
	if home.Has(identity.Device, device) {
		own, err := home.Load(identity.Device, device)
		if err != nil {
			return nil, err
		}
		keys = append(keys, own.SignKey())
	}
	if owner, notOwner := client.OpenOwner(home); notOwner == nil {
		pin, err := owner.Pin(device)
		if owner.Close(); err != nil {
			return nil, err
		}
		if pin != nil {
			keys = append(keys, pin.Keys.Sign)
		}
	}
	agents, err := home.Names(identity.Agent)
	for _, agent := range agents {
		switch pin, failure := home.Pin(agent, device); {
		case failure == nil:
			keys = append(keys, pin.Keys.Sign)
		case !errors.Is(failure, identity.ErrNotPinned):
			err = errors.Join(err, failure)
		}
	}
	return keys, err
}
