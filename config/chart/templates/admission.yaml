{{- define "syncer.cel.denials" -}}
- expression: "!(variables.state == 'full' && variables.fanOut != '' && variables.judged)"
  reason: Forbidden
  messageExpression: "'SyncFanOut ' + variables.fanOut + ' writes this object: change its template, or the fan-out'"
- expression: >-
    !(variables.state == 'full' && variables.fanOut == '' && variables.tool != ''
    && (variables.webUi || variables.kubectl && variables.kubectlAction.lowerAscii() == 'deny')
    && variables.judged)
  reason: Forbidden
  messageExpression: variables.managedMessage
- expression: "!(variables.state == 'observed' && variables.judged)"
  reason: Forbidden
  messageExpression: >-
    variables.unlistedSyncer ? variables.unlistedMessage :
    'this object is a read-only mirror of one that ' + (variables.tool == ''
    ? "the workspace manages: change it there, or, if its policy's modes allow full, "
    + 'label it entigo.com/management-policy=full there to manage it from here'
    : variables.manager + ' manages in the workspace: ' + variables.advice)
- expression: "!(variables.state == 'orphaned' && variables.judged && variables.edits)"
  reason: Forbidden
  messageExpression: >-
    variables.unlistedSyncer ? variables.unlistedMessage :
    "this object mirrors one that is gone from the workspace: delete it, or, if its policy's modes allow full, "
    + 'label it entigo.com/management-policy=full to provision it, and edit it afterwards'
{{- end }}

{{- define "syncer.cel.warnings" -}}
- expression: >-
    !(variables.state == 'full' && variables.fanOut == '' && variables.tool != ''
    && variables.kubectl && !(variables.kubectlAction.lowerAscii() in ['allow', 'deny'])
    && variables.judged)
  messageExpression: variables.managedMessage
{{- end }}

{{- if include "syncer.hasAdmission" . }}
{{- $name := print (include "syncer.name" .) "-ownership" }}
{{- include "syncer.admissionPolicy" (dict
  "root" . "name" $name "action" "Deny" "failurePolicy" "Fail"
  "operations" (list "UPDATE" "DELETE") "validations" (include "syncer.cel.denials" .)) }}
---
# A binding has one action for all of its policy's rules, so the warning is a policy of its own.
{{ include "syncer.admissionPolicy" (dict
  "root" . "name" (print $name "-warning") "action" "Warn" "failurePolicy" "Ignore"
  "operations" (list "UPDATE") "validations" (include "syncer.cel.warnings" .)) }}
{{- end }}
