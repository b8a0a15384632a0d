package main

import (
	"context"
	"errors"
	"strings"

	"qalsh/bus/client"
	"qalsh/events/fleet"
	"qalsh/events/identity"
)

// enrolAgent is accept for a fleet's token.
func (c *cli) enrolAgent(ctx context.Context, text string, replace bool) error {
	token, err := fleet.ParseToken(text)
	if err == nil {
		err = client.CheckAgentToken(token)
	}
	if err != nil {
		return err
	}
	agent, err := c.agentToEnrol(token)
	if err != nil {
		return err
	}
	done, err := client.Enrol(ctx, c.home, agent, token, replace)
	if err != nil {
		return err
	}
	verb := "is enrolled"
	if done.Rotated {
		verb = "has new keys"
	}
	c.report(done, "%s %s (id %s) in fleet %s, as agent %s", agent, verb, done.ID, done.Hub, done.KnownAs)
	if len(done.Unpaired) > 0 {
		c.say("these paired with the old keys, and need `qalsh revoke` and a new invite: %s", strings.Join(done.Unpaired, ", "))
	}
	c.say("`qalsh hosts --as %s` lists the devices that the fleet's owner has granted it", agent)
	return nil
}

// agentToEnrol chooses the agent that the token rotates, or that has its name, or the default if that is in no fleet. Else it makes one.
func (c *cli) agentToEnrol(token *fleet.Token) (string, error) {
	if c.as != "" {
		return c.as, nil
	}
	agents, err := c.home.Names(identity.Agent)
	if err != nil {
		return "", err
	}
	for _, agent := range agents {
		if membership, err := fleet.LoadMembership(c.home, identity.Agent, agent); err == nil && membership.Answers(token) {
			return agent, nil
		}
	}
	name := token.Delegation.Body.Name
	if c.home.Has(identity.Agent, name) {
		return name, nil
	}
	switch agent, err := c.agentFor(""); {
	case errors.Is(err, client.ErrNoAgent):
	case err != nil || !c.inFleet(agent):
		return agent, err
	}
	if _, err := client.InitAgent(c.home, name); err != nil {
		return "", err
	}
	c.say("created agent %s in %s", name, c.home)
	return name, nil
}

// inFleet counts a damaged membership too, which the client reports.
func (c *cli) inFleet(agent string) bool {
	_, err := fleet.LoadMembership(c.home, identity.Agent, agent)
	return !errors.Is(err, fleet.ErrNoFleet)
}
