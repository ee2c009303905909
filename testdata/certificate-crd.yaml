# Stands in for cert-manager's CRD, with the fields that the operator uses and no others.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: certificates.cert-manager.io
spec:
  group: cert-manager.io
  scope: Namespaced
  names: {kind: Certificate, plural: certificates}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
            spec:
              type: object
              required: [secretName, issuerRef]
              properties:
                secretName: {type: string}
                commonName: {type: string, maxLength: 64}
                dnsNames: {type: array, items: {type: string}}
                ipAddresses: {type: array, items: {type: string}}
                usages:
                  type: array
                  items: {type: string, enum: [server auth, client auth, digital signature, key encipherment]}
                issuerRef:
                  type: object
                  required: [name]
                  properties: {name: {type: string}, kind: {type: string}, group: {type: string}}
                secretTemplate:
                  type: object
                  properties:
                    labels: {type: object, additionalProperties: {type: string}}
